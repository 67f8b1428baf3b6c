if (!window.lusserSession) {
  window.lusserSession = true;

  // Streamlit stores the theme for the path at which the dashboard was opened. Copy it to the rest.
  const themeKey = (path) => `stActiveTheme-${path}-v2`;
  const opened = new URL(performance.getEntriesByType("navigation")[0].name).pathname;
  let theme = localStorage.getItem(themeKey(opened));
  const shareTheme = () => {
    const chosen = localStorage.getItem(themeKey(opened));
    if (chosen === theme || chosen === null) return;
    theme = chosen;
    const links = [...document.querySelectorAll(".lusser nav a")].map((link) => link.pathname);
    for (const path of [...links, "/run"]) localStorage.setItem(themeKey(path), theme);
  };
  setInterval(shareTheme, 250);
  addEventListener("pagehide", shareTheme);

  // A restart ends every sign-in, and Streamlit would try to reconnect for ever. Loading the same
  // address again shows the sign-in form, which leads back here.
  setInterval(async () => {
    if (document.querySelector(".stApp")?.dataset.testConnectionState === "CONNECTED") return;
    const answer = await fetch("/_stcore/host-config").catch(() => null);
    if (answer?.status === 401) location.reload();
  }, 1000);
}
