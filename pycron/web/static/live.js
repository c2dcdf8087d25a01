// Keeps the page current by fetching it again and swapping the parts marked data-live.
"use strict";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 6000; // of a refresh
const ACTION_TIMEOUT_MS = 20000; // of a button's order
const READING_MS = 8000; // how long a refusal stays before it may close by itself
const CONTROLS = "a, button, summary";
const actionsUnderWay = new Set();
let latestRequest = 0; // counts refreshes, so that an overtaken one is ignored
let freshAt = new Date();
let pointer = null; // where the mouse is, if it is over the page
let isPressed = false;
let refusal = null; // the refused order whose message is shown

// Shows text in a box, or hides the box if there is none. What is between backticks becomes code.
function show(id, text) {
  const box = document.getElementById(id);
  const place = box.querySelector("span") ?? box;
  box.hidden = !text;
  if (place.dataset.text === text) return; // or a screen reader would say it again
  place.dataset.text = text;
  const pieces = text.split(/`([^`]+)`/);
  place.replaceChildren(...pieces.map((piece, index) => (index % 2 ? asCode(piece) : piece)));
}

const asCode = (text) => Object.assign(document.createElement("code"), { textContent: text });

// Says since when the page has been out of date, and why.
function markOld(why, warning = "") {
  show("offline", `${warning}Out of date since ${freshAt.toLocaleTimeString()} by your clock. ${why}. Still trying.`);
}

// Says that the server has gone, and turns off the buttons, which need it.
function markGone(why) {
  const warning = "inScheduler" in document.body.dataset ? "Jobs may have stopped, since this page comes from the scheduler. " : "";
  markOld(why, warning);
  for (const button of document.querySelectorAll("[data-post]:enabled")) {
    button.disabled = true;
    button.dataset.offline = "";
  }
}

// Takes that notice away, and turns on again the buttons that `markGone` turned off.
function markFresh() {
  freshAt = new Date();
  show("offline", "");
  for (const button of document.querySelectorAll("[data-offline]")) {
    button.disabled = false;
    delete button.dataset.offline;
  }
}

// Sums up what a refusal may rest on: the scheduler's state, and the states and buttons beside this one.
function circumstancesOf(url) {
  const button = [...document.querySelectorAll("[data-post]")].find((each) => each.dataset.post === url);
  const beside = button?.closest("tr, li, [data-live]")?.querySelectorAll(".badge, [data-post]") ?? [];
  return [...document.querySelectorAll("#pulse .badge"), ...beside].map((each) => each.textContent).join();
}

function dismissMessage() {
  refusal = null;
  show("message", "");
}

// Dismisses a refusal whose circumstances have changed, once there has been time to read it.
function dismissIfOutdated() {
  const wasReadable = refusal && Date.now() - refusal.at > READING_MS;
  if (wasReadable && circumstancesOf(refusal.url) !== refusal.circumstances) dismissMessage();
}

const targetOf = (control) => control?.getAttribute("href") || control?.dataset.post;

// Returns a name for the row under the pointer and the button in it, to tell if they have moved.
function aim() {
  const element = pointer && document.elementFromPoint(pointer.x, pointer.y);
  const row = element?.closest("[data-live] :is(tr, li)");
  const name = targetOf(row?.querySelector(CONTROLS));
  return name && `${name} ${targetOf(element.closest("button"))}`;
}

// Replaces a part of the page with its fresh copy. `isAsked` means that the user caused the refresh.
// Returns false if the part was kept, because what the pointer is on would have moved.
function swap(part, fresh, isAsked) {
  const selection = getSelection();
  const isSelecting = !selection.isCollapsed && part.contains(selection.anchorNode);
  const isForced = isAsked || "urgent" in part.dataset;
  const folds = part.querySelectorAll("details");
  // Whatever the user has unfolded stays open.
  fresh?.querySelectorAll("details").forEach((fold, index) => (fold.open = (folds[index] ?? fold).open));
  const isUnchanged = !fresh || part.isEqualNode(fresh);
  const wouldInterrupt = !isForced && (isSelecting || isPressed);
  if (isUnchanged || wouldInterrupt) return true;
  const focused = document.activeElement;
  const aimed = aim();
  const scrolled = scrollY;
  const hadFocus = part.contains(focused);
  part.replaceWith(fresh); // on trial: only the new layout shows whether anything has moved
  const hasMovedUnderPointer = aimed && aim() !== aimed;
  if (hasMovedUnderPointer && !isForced) {
    fresh.replaceWith(part);
    scrollTo(scrollX, scrolled);
    if (hadFocus) focused.focus({ preventScroll: true });
    return false;
  }
  if (hadFocus) refocus(fresh, focused, [...part.querySelectorAll(CONTROLS)], isAsked);
  return true;
}

// Moves the focus to the fresh copy of the control that had it, or else to the one now in its place.
// Unasked, the focus never passes to another button: the next key would press the wrong one.
function refocus(part, focused, before, isAsked) {
  const position = before.indexOf(focused);
  const controls = [...part.querySelectorAll(CONTROLS)];
  // Several controls may have one target, so the focus goes to the one at the same place among them.
  const isAlike = (control) => targetOf(control) === targetOf(focused);
  const alike = controls.filter(isAlike);
  const same = alike[before.filter(isAlike).indexOf(focused)] ?? alike.at(-1);
  const heir = isAsked || !controls[position]?.dataset.post ? controls[position] : null;
  if (!same && !heir) part.tabIndex = -1;
  (same || heir || part).focus({ preventScroll: true });
}

// Fetches the page again and swaps its live parts, or says why it is out of date.
async function refresh(isAsked = false) {
  const request = ++latestRequest;
  let response, page;
  try {
    response = await fetch(location.href, { headers: { "X-Live": "1" }, signal: AbortSignal.timeout(TIMEOUT_MS) });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch (error) {
    if (request !== latestRequest) return;
    if (error.name === "TimeoutError") return markOld("The dashboard's server is not answering");
    return markGone("The dashboard's server cannot be reached");
  }
  if (request !== latestRequest) return;
  if (response.status === 401) return location.reload(); // to sign in, and come back here
  // An error page has no live parts, and is replaced whole once the error has passed.
  if (document.querySelector("[data-retry]")) return response.ok && location.reload();
  const isOurPage = page.getElementById("offline") !== null; // and not, say, a proxy's
  if (!isOurPage) return markGone(`Something else answered for the dashboard, with status ${response.status}`);
  if (!response.ok) return markOld(page.querySelector("h1").textContent);
  markFresh();
  const parts = [...document.querySelectorAll("[data-live]")];
  const swapped = parts.map((part) => swap(part, page.getElementById(part.id), isAsked));
  document.getElementById("held").hidden = !swapped.includes(false);
  dismissIfOutdated();
}

// Refreshes again and again, except while the tab is hidden.
function keepFresh() {
  setTimeout(() => (document.hidden ? Promise.resolve() : refresh()).finally(keepFresh), REFRESH_MS);
}

// Sends a button's order, and shows a refusal. Returns true if it leaves the page.
async function act(url) {
  dismissMessage();
  const circumstances = circumstancesOf(url);
  let response, reply;
  try {
    response = await fetch(url, { method: "POST", signal: AbortSignal.timeout(ACTION_TIMEOUT_MS) });
    reply = await response.json();
  } catch {
    return show("message", "No answer came, so this may or may not have been done. Look before you try again.");
  }
  if (!response.ok) {
    refusal = { url, circumstances, at: Date.now() };
    show("message", [reply.error, reply.hint].filter(Boolean).join("; "));
  }
  const hasStartedRun = response.ok && /\/(trigger|rerun)(\?|$)/.test(url) && reply.runs?.length;
  if (hasStartedRun) {
    location.assign(`${document.body.dataset.root}/runs/${reply.runs[0]}`);
    return true;
  }
  pointer = null; // what was asked for may move things
  await refresh(true);
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-post]");
  // The second click of two may land on a new button, such as Resume in place of Pause.
  if (!button || event.detail > 1) return;
  const { post: url, confirm: question } = button.dataset;
  if (actionsUnderWay.has(url) || (question && !confirm(question))) return;
  actionsUnderWay.add(url);
  button.setAttribute("aria-busy", "true");
  if (await act(url)) return; // the button stays busy while the next page loads
  actionsUnderWay.delete(url);
  button.removeAttribute("aria-busy");
});

document.addEventListener("pointermove", (event) => {
  pointer = event.pointerType === "touch" ? null : { x: event.clientX, y: event.clientY };
  isPressed = event.buttons > 0;
});
document.documentElement.addEventListener("pointerleave", () => (pointer = null));
document.addEventListener("pointerdown", () => (isPressed = true));
for (const name of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(name, () => (isPressed = false));
}
addEventListener("pageshow", () => actionsUnderWay.clear()); // Back may restore the page as it was left
document.addEventListener("visibilitychange", () => isLive && !document.hidden && refresh());

// A form marked data-instant needs no submitting: each key updates the address, and refreshes.
document.addEventListener("input", (event) => {
  const form = event.target.closest("[data-instant]");
  if (!form) return;
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
  refresh(true);
});

// A search's results are there already, so Enter only brings them into view.
document.addEventListener("submit", (event) => {
  if (!event.target.matches("[data-instant][role=search]")) return;
  event.preventDefault();
  event.target.scrollIntoView();
});

document.getElementById("dismiss").addEventListener("click", dismissMessage);

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") dismissMessage();
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.closest("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

const isLive = Boolean(document.querySelector("[data-live], [data-retry]"));
if (isLive) keepFresh();
const signIn = document.querySelector("form.signin");
if (signIn) signIn.action += location.hash; // the server never sees a link's fragment
