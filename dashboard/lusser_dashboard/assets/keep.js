// Streamlit replaces a whole block of our markup when any of it changes. This puts back what the
// reader did to the block: scroll positions, open folds, the focus and the cursor.
//
// An element is known by its place within the nearest `data-keep`, which names what is shown
// there. Without one, it is known by its place in its block, for as long as the address stays.
if (!window.lusserKeep) {
  window.lusserKeep = true;

  const MOST_KEPT = 200;
  const kept = new Map();
  let focused = null;
  let revealed = null;

  const placeOf = (element) => {
    const named = element.closest("[data-keep]");
    const block = element.closest(".lusser");
    const key = [...(block.closest("[class*=st-key-]")?.classList ?? [])].find((name) =>
      name.startsWith("st-key-"),
    );
    const scopes = named
      ? `[data-keep="${CSS.escape(named.dataset.keep)}"]`
      : `${key ? `.${CSS.escape(key)}` : ""} .lusser`;
    const own = ["href", "name", "value"].find((name) => element.hasAttribute(name));
    const like = own
      ? `${element.localName}[${own}="${CSS.escape(element.getAttribute(own))}"]`
      : [element.localName, ...element.classList].map(CSS.escape).join(".");
    return {
      address: named ? null : location.href,
      scopes,
      scope: named ? 0 : [...document.querySelectorAll(scopes)].indexOf(block),
      like,
      index: [...(named ?? block).querySelectorAll(like)].indexOf(element),
    };
  };

  const find = ({ address, scopes, scope, like, index }) => {
    if (address && address !== location.href) return null;
    return document.querySelectorAll(scopes)[scope]?.querySelectorAll(like)[index];
  };

  const remember = ({ target }) => {
    if (!target.isConnected || !target.closest?.(".lusser")) return;
    const { scrollTop, scrollLeft, open } = target;
    const place = placeOf(target);
    const key = JSON.stringify(place);
    kept.delete(key);
    kept.set(key, { place, element: target, scrollTop, scrollLeft, open });
    if (kept.size > MOST_KEPT) kept.delete(kept.keys().next().value);
  };

  const restore = () => {
    const replaced = [...kept.values()].filter((each) => !each.element.isConnected);
    // Folds come first, because they decide how far their surroundings can scroll.
    replaced.sort((one, other) => (one.open === undefined) - (other.open === undefined));
    for (const each of replaced) {
      const element = find(each.place);
      if (!element) continue;
      each.element = element;
      if (each.open !== undefined) element.open = each.open;
      element.scrollTo(each.scrollLeft, each.scrollTop);
    }
  };

  const restoreFocus = () => {
    if (!focused || focused.element.isConnected || document.activeElement !== document.body) return;
    const [old, element] = [focused.element, find(focused.place)];
    element?.focus({ preventScroll: true });
    if (!element?.matches("input")) return;
    element.value = old.value;
    element.setSelectionRange(old.selectionStart, old.selectionEnd);
  };

  // Mark the entry whose details are shown. Only a newly chosen one is brought into view.
  const markChosen = () => {
    const details = document.querySelector("[data-chosen]");
    const entry = details && document.querySelector(`[data-entry="${details.dataset.chosen}"]`);
    if (!entry) return void (revealed = details ? revealed : null);
    const pane = entry.closest(".pane");
    if (!entry.ariaCurrent) {
      pane.querySelector("[aria-current]")?.removeAttribute("aria-current");
      entry.ariaCurrent = "true";
    }
    const choice = `${pane.closest("[data-keep]").dataset.keep} ${details.dataset.keep}`;
    if (revealed === choice) return;
    revealed = choice;
    const top = entry.offsetTop - pane.scrollTop;
    const onScreen = Math.min(pane.clientHeight, innerHeight - pane.getBoundingClientRect().top);
    if (top < 0 || top + entry.offsetHeight > onScreen) {
      pane.scrollTop = entry.offsetTop - Math.max(0, onScreen / 3);
      remember({ target: pane }); // the scroll event comes later, perhaps after a redraw
    }
  };

  // Bring into view, once, the turn that a conversation was opened from.
  let shownTurn = null;
  const showTurn = () => {
    const turn = document.querySelector(".turn[aria-current]");
    if (!turn) return void (shownTurn = shownTurn === location.href ? shownTurn : null);
    if (shownTurn !== location.href) turn.scrollIntoView({ block: "nearest" });
    shownTurn = location.href;
  };

  document.addEventListener("scroll", remember, true);
  document.addEventListener("toggle", remember, true);
  document.addEventListener("focusin", ({ target }) => {
    focused = target.closest(".lusser") && { element: target, place: placeOf(target) };
  });
  document.addEventListener("focusout", ({ target }) => {
    // An element that is being removed loses the focus too, and so does one in a hidden window.
    queueMicrotask(() => {
      const wasLeft = target.isConnected && document.activeElement !== target;
      if (wasLeft && focused?.element === target) focused = null;
    });
  });

  const update = () => (restore(), restoreFocus(), markChosen(), showTurn());
  new MutationObserver(update).observe(document.body, { childList: true, subtree: true });
  update();
}
