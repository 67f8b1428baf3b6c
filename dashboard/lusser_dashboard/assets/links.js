// Streamlit would start a new session for each link. It does follow the browser's history, so a
// link within the dashboard is pushed there instead, and stays a real link for tabs and copying.
if (!window.lusser) {
  window.lusser = true;

  document.addEventListener("click", (event) => {
    const link = event.target.closest(".lusser a[href^='/']");
    if (!link || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    if (link.pathname !== location.pathname || link.closest(".pager")) {
      document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
    }
    history.pushState({}, "", link.href);
    dispatchEvent(new PopStateEvent("popstate"));
  });

  document.addEventListener("keydown", (event) => {
    if (event.metaKey || event.ctrlKey || event.altKey) return;
    if (event.target.closest("input, textarea")) return;
    const key = CSS.escape(event.key.toUpperCase());
    document.querySelector(`.lusser a[data-key="${key}"]`)?.click();
  });

  // Mark the entry whose details are shown, and bring it into its pane's view.
  const markChosen = () => {
    const chosen = document.querySelector("[data-chosen]")?.dataset.chosen;
    const entry = chosen && document.querySelector(`[data-entry="${chosen}"]`);
    if (!entry || entry.ariaCurrent) return;
    const pane = entry.closest(".pane");
    pane.querySelector("[aria-current]")?.removeAttribute("aria-current");
    entry.ariaCurrent = "true";
    const top = entry.offsetTop - pane.scrollTop;
    const onScreen = Math.min(pane.clientHeight, innerHeight - pane.getBoundingClientRect().top);
    if (top < 0 || top + entry.offsetHeight > onScreen) {
      pane.scrollTop = entry.offsetTop - Math.max(0, onScreen / 3);
    }};
  markChosen();
  new MutationObserver(markChosen).observe(document.body, { childList: true, subtree: true });
}
