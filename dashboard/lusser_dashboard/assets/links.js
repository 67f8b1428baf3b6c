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
  new MutationObserver(() => {
    const chosen = document.querySelector("[data-chosen]")?.dataset.chosen;
    const entry = chosen && document.querySelector(`[data-entry="${chosen}"]`);
    if (!entry || entry.ariaCurrent) return;
    const pane = entry.closest(".pane");
    pane.querySelector("[aria-current]")?.removeAttribute("aria-current");
    entry.ariaCurrent = "true";
    const top = entry.offsetTop - pane.scrollTop;
    if (top < 0 || top + entry.offsetHeight > pane.clientHeight) {
      pane.scrollTop = entry.offsetTop - pane.clientHeight / 3;
    }
  }).observe(document.body, { childList: true, subtree: true });
}
