// Shows a run's output, and follows it while the run lasts.
import { Finder } from "./find.js";
import { Terminal } from "./terminal.js";

const POLL_MS = 500;
const TIMEOUT_MS = 15000;
// More than this makes a browser slow. A row weighs as much as its text, and more for each span.
const MAX_WEIGHT = 4e6;
const SPAN_WEIGHT = 70;
const NOT_SHOWN = "not shown here. The download has all that is kept.";

function span(className, textContent) {
  return Object.assign(document.createElement("span"), { className, textContent });
}

// Builds the element for a line, marked if any of it came from stderr or from a log file.
function rowOf(line) {
  const streams = new Set(line.map((part) => part.stream));
  const isMixed = streams.has("stdout") && streams.has("stderr");
  const marked = ["stderr", "log"].find((name) => streams.has(name));
  const row = span(marked ? `row ${marked}` : "row", "");
  for (const { text, stream, classes } of line) {
    // In a line that both streams wrote, the part from stderr is set off.
    const names = isMixed && stream === "stderr" ? `${classes} cut-in` : classes;
    row.append(names ? span(names, text) : text);
  }
  row.append("\n");
  return row;
}

function weightOf(line) {
  return line.reduce((sum, part) => sum + part.text.length + SPAN_WEIGHT, SPAN_WEIGHT);
}

// Draws the newest lines in the page's box, with a mark wherever output is left out.
class Screen {
  #entries = [];
  #weight = 0;
  #cutMark = span("gap", `Earlier output is ${NOT_SHOWN}`);
  #lastRow = null; // the line that is still being written

  constructor(box) {
    this.box = box;
  }

  get isAtEnd() {
    return this.box.scrollHeight - this.box.scrollTop - this.box.clientHeight < 8;
  }

  goToEnd() {
    this.box.scrollTop = this.box.scrollHeight;
  }

  add(line, node = null) {
    this.#entries.push({ line, node });
    this.#weight += weightOf(line);
  }

  mark(text) {
    this.add([], span("gap", text));
  }

  // Appends the entries that are not drawn yet, and draws the unfinished line anew.
  draw(unfinishedLine) {
    const wasAtEnd = this.isAtEnd;
    this.#dropOldest();
    const fresh = new DocumentFragment();
    for (const entry of this.#entries) {
      if (!entry.node?.isConnected) fresh.append((entry.node ??= rowOf(entry.line)));
    }
    this.#lastRow?.remove();
    this.#lastRow = unfinishedLine.length ? fresh.appendChild(rowOf(unfinishedLine)) : null;
    this.box.append(fresh);
    if (wasAtEnd) this.goToEnd();
  }

  #dropOldest() {
    let count = 0;
    while (this.#weight > MAX_WEIGHT) this.#weight -= weightOf(this.#entries[count++].line);
    for (const { node } of this.#entries.splice(0, count)) node?.remove();
    if (count && !this.#cutMark.isConnected) this.box.prepend(this.#cutMark);
  }
}

// Hands each byte of the run to the terminal once, and marks those that never come.
class Feed {
  offset = 0;

  constructor(screen) {
    this.screen = screen;
    this.terminal = new Terminal((line) => screen.add(line));
  }

  // Draws one reply of the server, and returns whether anything changed.
  take({ start, chunks, total, is_open: isOpen }) {
    const before = this.offset;
    this.#skipTo(start, NOT_SHOWN);
    for (const { offset, stream, base64 } of chunks) {
      this.#skipTo(offset, "not kept");
      const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
      this.terminal.write(stream, bytes);
      this.offset += bytes.length;
    }
    if (!isOpen) {
      this.#skipTo(total, "not kept");
      this.terminal.reset();
    }
    if (this.offset === before && isOpen) return false;
    this.screen.draw(this.terminal.currentLine);
    return true;
  }

  // Moves on to `offset`, and marks the bytes passed over, if there are any.
  #skipTo(offset, why) {
    if (offset <= this.offset) return;
    this.terminal.reset();
    this.screen.mark(`${(offset - this.offset).toLocaleString("en")} bytes of output ${why}`);
    this.offset = offset;
  }
}

// Returns the run's output from that offset on, or null if it could not be fetched.
async function fetchOutput(run, offset) {
  const url = `${document.body.dataset.root}/runs/${run}/feed?offset=${offset}`;
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

// Shows the output so far, and then asks for more until the run has ended.
async function follow(box) {
  const screen = new Screen(box);
  const feed = new Feed(screen);
  const finder = new Finder(box, document.getElementById("find"));
  const toEnd = document.getElementById("to-end");
  toEnd.addEventListener("click", () => {
    screen.goToEnd();
    box.focus();
  });
  box.addEventListener("scroll", () => (toEnd.disabled = screen.isAtEnd));
  for (;;) {
    const isFirst = feed.offset === 0;
    const reply = await fetchOutput(box.dataset.run, feed.offset);
    document.getElementById("output-trouble").hidden = reply !== null;
    if (reply) {
      box.dataset.empty = reply.is_open ? "Waiting for output…" : "No output.";
      const hasChanged = feed.take(reply);
      if (hasChanged && isFirst) finder.restart();
      else if (hasChanged) finder.update();
      if (!reply.is_open) return;
    }
    await new Promise((resume) => setTimeout(resume, POLL_MS));
  }
}

const output = document.getElementById("output");
if (output) follow(output);
