if (!window.lusserFigures) {
  window.lusserFigures = true;

  const app = () => document.querySelector(".stApp").dataset;

  const follow = (href) => {
    const link = Object.assign(document.createElement("a"), { href, hidden: true });
    document.querySelector(".lusser").append(link);
    link.click();
    link.remove();
  };

  // A mark of a chart is a link if its row has one.
  document.addEventListener("click", (event) => {
    const href = event.target.__data__?.datum?.link;
    if (!href?.startsWith("/runs?")) return;
    if (event.metaKey || event.ctrlKey) window.open(href);
    else follow(href);
  });

  // Leaving a filter's box sends its text. A click that leaves it must wait for the answer, or it
  // would download the old list, or have its new address overwritten.
  const hasUnsentFilter = () =>
    ["search", "conversation"].some((name) => {
      const box = document.querySelector(`.st-key-url-${name} input`);
      return box && box.value !== (new URLSearchParams(location.search).get(name) ?? "");
    });
  const DOWNLOAD = "[data-testid=stDownloadButton] button";
  let isRepeat = false;
  const waitForFilter = async (event) => {
    const target = event.target.closest(`.lusser a[href^='/'], ${DOWNLOAD}`);
    if (!target || isRepeat || event.metaKey || event.ctrlKey || !hasUnsentFilter()) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    const deadline = Date.now() + 30_000;
    while ((hasUnsentFilter() || app().testScriptState !== "notRunning") && Date.now() < deadline) {
      await new Promise((resolve) => setTimeout(resolve, 50));
    }
    isRepeat = true;
    if (target.href) follow(target.getAttribute("href"));
    else document.querySelector(DOWNLOAD)?.click();
    isRepeat = false;
  };
  window.addEventListener("click", waitForFilter, true);
}
