// The pages work without this. It adds the theme switch, confirmations and refreshing.
"use strict";

const REFRESH_MS = 2000;
const page = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

page.dataset.theme = localStorage.getItem("clearway-theme") ?? "";

document.addEventListener("click", ({ target }) => {
  if (target.id === "theme") {
    const shown = page.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches && "dark");
    page.dataset.theme = shown === "dark" ? "light" : "dark";
    localStorage.setItem("clearway-theme", page.dataset.theme);
  } else if (target.id === "tick-all") {
    for (const box of all("input[name=goal]")) box.checked = target.checked;
  }
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// Replacing the page would lose what somebody is selecting, typing or about to press.
function isInUse(main) {
  return String(getSelection()) !== "" || main.querySelector("input:focus, :focus-visible, :active");
}

function replace(main, fresh) {
  const twin = (element) => fresh.querySelector(`#${CSS.escape(element.id)}`);
  const scrolled = all(".scroll[id]", main).map((element) => [twin(element), element.scrollLeft]);
  for (const details of all("details[id]", main)) twin(details)?.toggleAttribute("open", details.open);
  main.replaceWith(fresh);
  for (const [element, left] of scrolled) element?.scrollTo(left, 0);
}

async function refresh() {
  const main = document.querySelector("main[data-live]");
  if (!main && document.readyState !== "loading") return;
  if (main && !document.hidden && !isInUse(main)) {
    let fresh = null;
    try {
      const answer = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
      if (answer.redirected) return location.reload(); // The session has ended.
      const parsed = new DOMParser().parseFromString(await answer.text(), "text/html");
      fresh = parsed.querySelector("main[data-live]");
      if (fresh) document.title = parsed.title;
    } catch {
      // The notice below says so.
    }
    document.getElementById("stale").hidden = fresh !== null;
    if (fresh && !isInUse(main)) replace(main, fresh);
  }
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS);
