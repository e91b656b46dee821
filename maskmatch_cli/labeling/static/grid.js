// A scrolling grid of any length that holds only the cells in view.

const SMALLEST_SIDE = 116;
const GAP = 8;
const CAPTION = 24;

export class Grid {
  count = 0;
  columns = 1;
  cells = new Map(); // by place

  // `make(place)` gives a cell. `onChange()` is called when other cells have come into view.
  constructor(frame, make, onChange) {
    Object.assign(this, { frame, sheet: frame.firstElementChild, make, onChange });
    frame.addEventListener("scroll", () => this.fill(), { passive: true });
    new ResizeObserver(() => this.reset(this.count, frame.scrollTop)).observe(frame);
  }

  get rowsInView() {
    return Math.max(Math.floor(this.frame.clientHeight / this.rowHeight), 1);
  }

  reset(count, top = 0) {
    const width = this.frame.clientWidth - GAP;
    this.count = count;
    this.columns = Math.max(Math.floor(width / (SMALLEST_SIDE + GAP)), 1);
    this.side = Math.max(Math.floor(width / this.columns) - GAP, 1);
    this.rowHeight = this.side + CAPTION + GAP;
    this.sheet.style.setProperty("--side", `${this.side}px`);
    this.sheet.style.height = `${Math.ceil(count / this.columns) * this.rowHeight + GAP}px`;
    this.frame.scrollTop = top;
    this.cells.clear();
    this.sheet.replaceChildren();
    this.fill();
  }

  fill() {
    const row = Math.floor(this.frame.scrollTop / this.rowHeight);
    const first = Math.max(row - 1, 0) * this.columns;
    const end = this.frame.clientHeight ? Math.min((row + this.rowsInView + 3) * this.columns, this.count) : 0;
    let changed = false;
    for (const [place, cell] of this.cells) {
      if (place >= first && place < end) continue;
      cell.remove();
      this.cells.delete(place);
    }
    for (let place = first; place < end; place++) {
      if (this.cells.has(place)) continue;
      const cell = this.make(place);
      cell.style.left = `${GAP + (place % this.columns) * (this.side + GAP)}px`;
      cell.style.top = `${this.top(place) + GAP / 2}px`;
      this.cells.set(place, this.sheet.appendChild(cell));
      changed = true;
    }
    if (changed) this.onChange();
  }

  top(place) {
    return Math.floor(place / this.columns) * this.rowHeight;
  }

  scrollTo(place) {
    const lowest = this.top(place) + this.rowHeight + GAP - this.frame.clientHeight;
    this.frame.scrollTop = Math.min(Math.max(this.frame.scrollTop, lowest), this.top(place));
    this.fill();
  }
}
