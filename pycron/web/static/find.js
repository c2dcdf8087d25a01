// Searches the rows of a run's output, as they are shown.

const MAX_HIGHLIGHTS = 2000;

// Returns the range between two offsets in a row's text, which may cross several of its spans.
function rangeIn(row, start, end) {
  const range = new Range();
  const nodes = document.createTreeWalker(row, NodeFilter.SHOW_TEXT);
  for (let passed = 0, node; passed < end && (node = nodes.nextNode()); passed += node.length) {
    if (start >= passed && start < passed + node.length) range.setStart(node, start - passed);
    if (end <= passed + node.length) range.setEnd(node, end - passed);
  }
  return range;
}

// Highlights what matches the search form, and steps from one matching row to the next.
export class Finder {
  #rows = [];
  #current = null;
  #pattern = null;

  constructor(box, form) {
    this.box = box;
    this.form = form;
    form.addEventListener("input", () => this.restart());
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#step(1);
    });
    form.elements.previous.addEventListener("click", () => this.#step(-1));
  }

  // Searches again, and goes to the first match.
  restart() {
    this.#choose(null);
    this.update();
    this.#step(1);
  }

  // Searches again after the output has changed, without scrolling.
  update() {
    // Escape the text, so that it is matched as it was typed.
    const wanted = this.form.elements.q.value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    this.#pattern = wanted ? new RegExp(wanted, "giu") : null;
    const rows = wanted ? [...this.box.querySelectorAll(".row")] : [];
    this.#rows = rows.filter((row) => row.textContent.search(this.#pattern) >= 0);
    this.#show();
  }

  // Scrolls to the next matching row (1) or the previous one (-1), wrapping round at the ends.
  #step(direction) {
    const position = this.#rows.indexOf(this.#current);
    const entry = direction > 0 ? 0 : -1; // with no current row, start at the first or the last
    const next = position < 0 ? entry : (position + direction) % this.#rows.length;
    this.#choose(this.#rows.at(next));
    this.#show();
    if (!this.#current) return;
    const match = this.#ranges(this.#current).next().value.getBoundingClientRect();
    this.box.scrollTop += match.top - this.box.getBoundingClientRect().top - this.box.clientHeight / 2;
  }

  #choose(row) {
    this.#current?.removeAttribute("aria-current");
    this.#current = row;
    row?.setAttribute("aria-current", "true");
  }

  *#ranges(row) {
    for (const match of row.textContent.matchAll(this.#pattern)) {
      yield rangeIn(row, match.index, match.index + match[0].length);
    }
  }

  // Shows the number of matching rows, and highlights the matches near the current one.
  #show() {
    const position = this.#rows.indexOf(this.#current);
    const count = this.#rows.length;
    const lines = `${count.toLocaleString("en")} line${count === 1 ? "" : "s"}`;
    const summary = !count ? "No match" : position < 0 ? lines : `${position + 1} of ${lines}`;
    const scope = this.box.querySelector(".gap") ? " in what is shown" : "";
    this.form.elements.matches.value = this.#pattern ? summary + scope : "";
    if (!CSS.highlights) return;
    const highlight = new Highlight();
    CSS.highlights.set("found", highlight);
    for (const row of this.#rows.slice(Math.max(0, position - 50))) {
      for (const range of this.#ranges(row)) {
        if (highlight.add(range).size >= MAX_HIGHLIGHTS) return;
      }
    }
  }
}
