// Keeps the page current by fetching it again and swapping the parts marked data-live.
"use strict";

const REFRESH_MS = 2000;
const OUTPUT_MS = 500;
const MAX_OUTPUT_CHARACTERS = 2e6;
const OFFLINE = "The dashboard's server is not answering; still trying.";
const message = document.getElementById("message");
let latestRequest = 0;

function say(text) {
  message.textContent = text;
  message.hidden = !text;
}

function swap(part, fresh, isAsked) {
  const selection = getSelection();
  const isSelecting = !selection.isCollapsed && part.contains(selection.anchorNode);
  if (!fresh || part.isEqualNode(fresh) || (isSelecting && !isAsked)) return;
  const focusable = (root) => [...root.querySelectorAll("a, button")];
  const focused = document.activeElement;
  const position = focusable(part).indexOf(focused);
  part.replaceWith(fresh);
  if (position < 0) return;
  const target = (element) => element.getAttribute("href") || element.dataset.post;
  const same = focusable(fresh).find((element) => target(element) === target(focused));
  (same || focusable(fresh)[position])?.focus({ preventScroll: true });
}

async function refresh(isAsked = false) {
  const request = ++latestRequest;
  let response;
  try {
    response = await fetch(location.href, { headers: { "X-Live": "1" } });
  } catch {
    return say(OFFLINE);
  }
  if (response.status === 401) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (request !== latestRequest) return;
  if (!response.ok) return say(page.querySelector("h1")?.textContent || OFFLINE);
  if (message.textContent === OFFLINE) say("");
  for (const part of document.querySelectorAll("[data-live]")) {
    swap(part, page.getElementById(part.id), isAsked);
  }
}

async function keepFresh() {
  if (!document.hidden) await refresh().catch(() => say(OFFLINE));
  setTimeout(keepFresh, REFRESH_MS);
}

async function followOutput(box) {
  try {
    const response = await fetch(`${box.dataset.source}?offset=${box.dataset.offset}`);
    const { parts, offset, state } = await response.json();
    const wasAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    for (const { stream, text } of parts) {
      box.append(Object.assign(document.createElement("span"), { className: stream, textContent: text }));
    }
    while (box.children.length > 1 && box.textContent.length > MAX_OUTPUT_CHARACTERS) {
      box.firstChild.remove();
    }
    if (wasAtEnd) box.scrollTop = box.scrollHeight;
    box.dataset.offset = offset;
    if (state !== "running" && state !== "queued") {
      box.dataset.empty = "No output.";
      return refresh(true);
    }
  } catch {
    // The page's own refresh reports a server that is away.
  }
  setTimeout(followOutput, OUTPUT_MS, box);
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-post]");
  if (!button || (button.dataset.confirm && !confirm(button.dataset.confirm))) return;
  const response = await fetch(button.dataset.post, { method: "POST" }).catch(() => null);
  if (!response) return say(OFFLINE);
  const reply = await response.json();
  say(response.ok ? "" : [reply.error, reply.hint].filter(Boolean).join("; "));
  if (response.ok && button.dataset.post.endsWith("/trigger")) location.assign(`/runs/${reply.runs[0]}`);
  else refresh(true);
});

document.addEventListener("input", (event) => {
  const form = event.target.closest("[data-instant]");
  if (!form) return;
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
  refresh(true);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.closest("input")) {
    event.preventDefault();
    search.focus();
  }
});

if (document.querySelector("[data-live]")) setTimeout(keepFresh, REFRESH_MS);
const output = document.querySelector("[data-source]");
if (output) followOutput(output);
