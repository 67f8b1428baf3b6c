// Sends the forms of forms.py, and works the keys. A decision is sent only while its subject is
// the one on screen and in the address, and has been there long enough to have been seen.
if (!window.lusserDecisions) {
  window.lusserDecisions = true;

  const SEEN_MS = 500;
  const TYPING_MS = 1000; // after a letter that is no shortcut, the next letters are words too
  const NOT_SEEN = "The page was changing, so nothing was recorded. Read it, then press again.";
  const NO_ANSWER = "The dashboard did not answer. Check whether this was recorded.";
  const shown = { subject: null, isSeen: false, timer: null };
  let sending = Promise.resolve(); // one at a time, so that they are recorded in order
  let typedAt = -Infinity;
  let isKeyHeld = false;

  const sentBy = (form) => Object.fromEntries(new URLSearchParams(form.dataset.sent));
  const draftKey = (input) => `lusser draft ${input.form.dataset.keep} ${input.name}`;

  const isInAddress = (subject) => {
    const drawn = new URL(subject, location);
    const asked = new URLSearchParams(location.search);
    const agrees = ([name, value]) => !asked.get(name) || asked.get(name) === value;
    return drawn.pathname === location.pathname && [...drawn.searchParams].every(agrees);
  };

  // Streamlit replaces a page piece by piece, so for a moment it can show parts of two subjects.
  const update = () => {
    const marked = [...document.querySelectorAll("[data-subject]")];
    const [first, second] = new Set(marked.map((each) => each.dataset.subject));
    const subject = first && !second && isInAddress(first) ? first : null;
    if (subject !== shown.subject) {
      clearTimeout(shown.timer);
      const timer = setTimeout(() => ((shown.isSeen = !!subject), update()), SEEN_MS);
      Object.assign(shown, { subject, isSeen: false, timer });
    }
    for (const button of document.querySelectorAll("form.decision button:not([title])")) {
      button.ariaDisabled = String(!shown.isSeen);
    }
    for (const input of document.querySelectorAll("form.decision input:not([data-filled])")) {
      input.dataset.filled = "";
      const draft = sessionStorage.getItem(draftKey(input));
      if (draft && draft !== input.value) input.value = draft;
    }
  };

  const tell = (tone, html) => {
    document.querySelector(".toast")?.remove();
    const toast = Object.assign(document.createElement("div"), {
      className: `lusser toast notice ${tone}`,
      role: tone === "bad" ? "alert" : "status",
      innerHTML: html, // our own words, or markup that markup.py has escaped
    });
    document.querySelector(".stApp").append(toast);
  };

  const send = (form, choice) => {
    const inputs = [...form.querySelectorAll("input")];
    const typed = Object.fromEntries(inputs.map((input) => [input.name, input.value]));
    const body = JSON.stringify({ ...sentBy(form), ...typed, choice });
    const headers = { "content-type": "application/json" };
    for (const input of inputs) sessionStorage.setItem(draftKey(input), input.value);
    const drafts = inputs.map(draftKey);
    isKeyHeld = true;
    sending = sending
      .then(async () => {
        const response = await fetch("/decide", { method: "POST", headers, body });
        const { message, is_final } = await response.json();
        tell(response.ok ? "good" : "bad", message);
        if (is_final) drafts.forEach((key) => sessionStorage.removeItem(key));
        const isStillOpen = shown.subject === form.dataset.subject;
        const isScore = sentBy(form).type.startsWith("score"); // Its run may still need a verdict.
        if (is_final && isScore) form.reset();
        const next = is_final && isStillOpen && !isScore && document.querySelector("a[data-next]");
        if (next) next.click();
        else dispatchEvent(new PopStateEvent("popstate")); // Streamlit draws the page again
      })
      .catch(() => tell("bad", NO_ANSWER));
  };

  const isSeen = () => {
    update();
    if (!shown.isSeen) tell("warn", NOT_SEEN);
    return shown.isSeen;
  };

  document.addEventListener("click", (event) => {
    if (event.target.closest("form[action='/sign-out'] button")) sessionStorage.clear();
    const button = event.target.closest("form.decision button");
    if (!button || !isSeen()) return;
    // What is typed straight after a verdict is its note.
    if (["success", "failure"].includes(button.value)) {
      const note = button.form.elements.note;
      note.focus({ preventScroll: true });
      note.setSelectionRange(note.value.length, note.value.length);
    }
    if (!button.title) send(button.form, button.value);
  });

  // Enter in a run's note. The page may not yet show a verdict that was just given.
  document.addEventListener("submit", (event) => {
    const form = event.target.closest("form.decision");
    if (!form) return;
    event.preventDefault();
    if (!form.elements.note || !isSeen()) return;
    form.elements.note.blur();
    send(form, "next");
  });

  document.addEventListener("input", ({ target }) => {
    if (target.closest("form.decision")) sessionStorage.setItem(draftKey(target), target.value);
  });

  document.addEventListener("keydown", (event) => {
    isKeyHeld &&= event.repeat;
    if (isKeyHeld) return event.preventDefault();
    if (event.key === "Escape" && event.target.closest("form.decision")) event.target.blur();
    if (event.key === "Enter" && !event.repeat && !event.isComposing && event.target.matches("input")) {
      event.target.form?.querySelector("button[value=score]")?.click();
    }
    if (event.metaKey || event.ctrlKey || event.altKey || event.repeat) return;
    if (event.key?.length !== 1 || event.target.closest("input, textarea")) return;
    const key = CSS.escape(event.key.toUpperCase());
    const target = document.querySelector(`.lusser [data-key="${key}"]`);
    if (!target || event.timeStamp - typedAt < TYPING_MS) {
      if (event.key !== " ") typedAt = event.timeStamp; // the space bar scrolls
      return;
    }
    event.preventDefault();
    isKeyHeld = true;
    if (target.matches("input")) target.focus();
    else target.click();
  });

  addEventListener("popstate", update);
  new MutationObserver(update).observe(document.body, { childList: true, subtree: true });
  update();
}
