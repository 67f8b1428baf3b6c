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
}
