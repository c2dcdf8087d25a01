// Turns bytes of output into lines, as a terminal would leave them. It knows nothing of the page.
import { PLAIN, classesOf, restyled } from "./pen.js";

// A line is broken here, so that output with no newline cannot grow without bound.
const MAX_COLUMNS = 20000;
const MAX_CURSOR_JUMP = 500;
const BLANK = { stream: "", classes: "" };
const TOKEN = new RegExp(
  [
    /([^\x00-\x08\x0a-\x1f\x7f-\x9f]+)/, // text
    /(\x1b(?:\[[0-?]{0,256}[ -/]{0,8}|[\]PX^_][^\x07\x1b\n]*|[ -/]{0,8})$)/, // an escape whose rest is to come
    /\x1b\[([0-?]*)[ -/]*([@-~])/, // a command
    // A title or a link. A newline ends it too, or a stray one would hide all that follows.
    /\x1b[\]PX^_][^\x07\x1b\n]*/,
    /\x1b[ -/]*[0-~]/, // any other escape, which is dropped
    /[^]/, // one control character
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

// Holds one stream's style and its half-written character or escape, as another may cut in at any byte.
class Stream {
  decoder = new TextDecoder();
  unfinished = "";

  constructor(name) {
    this.name = name;
    this.use(PLAIN);
  }

  use(pen) {
    this.pen = pen;
    this.look = { stream: this.name, classes: classesOf(pen) };
  }
}

// A line is a list of spans, each with `text`, `stream` and `classes`. `onLine` gets finished ones.
export class Terminal {
  #streams = {};
  #characters = [];
  #looks = []; // for each character, its stream and its classes
  #column = 0;

  constructor(onLine) {
    this.onLine = onLine;
  }

  write(name, bytes) {
    const stream = (this.#streams[name] ??= new Stream(name));
    const input = stream.unfinished + stream.decoder.decode(bytes, { stream: true });
    stream.unfinished = "";
    for (const [token, text, unfinished, parameters, command] of input.matchAll(TOKEN)) {
      if (text) this.#print(text, stream.look);
      else if (unfinished) stream.unfinished = unfinished.slice(0, 300);
      else if (command) this.#obey(stream, command, parameters);
      else if (token === "\n") this.#endLine();
      else if (token === "\r") this.#column = 0;
      else if (token === "\b") this.#column = Math.max(0, this.#column - 1);
    }
  }

  // Ends the line and forgets the streams' state. Called at the end of the output, and at a gap.
  reset() {
    for (const { decoder, look } of Object.values(this.#streams)) this.#print(decoder.decode(), look);
    if (this.#characters.length) this.#endLine();
    this.#streams = {};
    this.#column = 0;
  }

  // Returns the line so far, with neighbours that look alike joined into one span.
  get currentLine() {
    const spans = [];
    let start = 0;
    this.#looks.forEach((look, index) => {
      if (look === this.#looks[index + 1]) return;
      spans.push({ text: this.#characters.slice(start, index + 1).join(""), ...look });
      start = index + 1;
    });
    return spans;
  }

  // Writes text at the cursor, over whatever is there, with blanks before it if the cursor has jumped.
  #print(text, look) {
    for (const character of text) {
      if (this.#column >= MAX_COLUMNS) this.#endLine();
      while (this.#characters.length < this.#column) {
        this.#characters.push(" ");
        this.#looks.push(BLANK);
      }
      this.#characters[this.#column] = character;
      this.#looks[this.#column++] = look;
    }
  }

  // Carries out an escape that sets the style (m), erases (K) or moves along the line (G, D).
  #obey(stream, command, parameters) {
    if (/[<-?]/.test(parameters)) return; // private to some terminal
    const number = parseInt(parameters) || 0;
    if (command === "m") stream.use(restyled(stream.pen, parameters));
    else if (command === "K") this.#erase(number);
    else if (command === "G") this.#column = Math.min(MAX_CURSOR_JUMP, Math.max(0, number - 1));
    else if (command === "D") this.#column = Math.max(0, this.#column - (number || 1));
  }

  // Erases from the cursor to the end (0), from the start to the cursor (1), or the whole line.
  #erase(mode) {
    if (mode === 1) {
      this.#characters.fill(" ", 0, this.#column + 1);
      this.#looks.fill(BLANK, 0, this.#column + 1);
    } else {
      const kept = mode === 0 ? Math.min(this.#column, this.#looks.length) : 0;
      this.#characters.length = this.#looks.length = kept;
    }
  }

  #endLine() {
    this.onLine(this.currentLine);
    this.#characters = [];
    this.#looks = [];
    this.#column = 0;
  }
}
