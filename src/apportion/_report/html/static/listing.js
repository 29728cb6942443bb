// The searchable table. All its rows are data, and only a page of them is drawn.
class Listing {
  static PAGE = 50;

  constructor(root) {
    const { noun, columns, texts, rows } = JSON.parse(root.querySelector("script").textContent);
    Object.assign(this, { root, noun, columns, texts });
    this.rows = rows.map(([tone, cells, values, details]) => ({ tone, cells, values, details }));
    this.lowered = texts.map((text) => text.toLowerCase());
    this.search = root.querySelector("input");
    this.body = root.querySelector("tbody");
    this.more = root.querySelector(".more");
    this.menus = new Map();
    this.addHeadings();
    columns.forEach((column, at) => column.filters && this.addMenu(column, at));
    this.search.addEventListener("input", () => this.filter());
    this.more.addEventListener("click", () => this.draw(4 * Listing.PAGE)?.focus());
    this.body.addEventListener("keydown", (event) => this.move(event));
    this.filter();
  }

  static classOf(column) {
    return column.minor ? `${column.kind} minor` : column.kind;
  }

  addHeadings() {
    const headings = this.columns.map((column, at) => {
      const button = element("button", "", column.title);
      const heading = element("th", Listing.classOf(column), button);
      heading.scope = "col";
      button.addEventListener("click", () => {
        const first = column.kind === "number" ? "descending" : "ascending";
        const other = first === "ascending" ? "descending" : "ascending";
        const order = heading.ariaSort === first ? other : first;
        for (const each of headings) each.ariaSort = each === heading ? order : null;
        this.sort(at, order === "ascending" ? 1 : -1);
      });
      return heading;
    });
    this.root.querySelector("thead").append(element("tr", "", ...headings));
  }

  addMenu(column, at) {
    const counts = new Map();
    for (const row of this.rows) counts.set(row.cells[at], (counts.get(row.cells[at]) ?? 0) + 1);
    const menu = element("select", "", new Option(`Any ${column.title.toLowerCase()}`, ""));
    menu.ariaLabel = column.title;
    for (const [text, count] of counts) {
      if (this.texts[text]) menu.add(new Option(`${this.texts[text]} (${count.toLocaleString("en")})`, text));
    }
    menu.hidden = counts.size < 2;
    menu.addEventListener("change", () => this.filter());
    this.menus.set(at, menu);
    this.root.querySelector(".controls").append(menu);
  }

  sort(at, sign) {
    const numbered = this.columns.slice(0, at).filter((column) => column.kind === "number").length;
    const collator = new Intl.Collator("en", { numeric: true });
    const compare =
      this.columns[at].kind === "number"
        ? (a, b) => a.values[numbered] - b.values[numbered]
        : (a, b) => collator.compare(this.texts[a.cells[at]], this.texts[b.cells[at]]);
    this.rows.sort((a, b) => sign * compare(a, b));
    this.filter();
  }

  // Each word must appear somewhere in the row. One in quotes must be a whole name.
  filter() {
    let found = this.rows;
    for (const [at, menu] of this.menus) {
      if (menu.value) found = found.filter((row) => row.cells[at] === Number(menu.value));
    }
    for (const [, quoted, word] of this.search.value.toLowerCase().matchAll(/"([^"]+)"|(\S+)/g)) {
      const holds = this.lowered.map((text) =>
        quoted ? text.includes(quoted) && ` ${text} `.replaceAll(",", " ").includes(` ${quoted} `) : text.includes(word),
      );
      const has = (text) => holds[text];
      const isValue = (text, at) => at % 2 === 1 && holds[text];
      found = found.filter((row) => row.cells.some(has) || row.details.some(isValue));
    }
    this.found = found;
    this.drawn = 0;
    this.body.replaceChildren();
    this.draw(Listing.PAGE);
  }

  // Returns the button of the first row that it adds.
  draw(count) {
    const added = this.found.slice(this.drawn, this.drawn + count).map((row) => this.line(row));
    this.body.append(...added);
    this.drawn += added.length;
    const [drawn, found, all] = [this.drawn, this.found.length, this.rows.length].map((n) => n.toLocaleString("en"));
    const matches = found === all ? all : `${found} of ${all}`;
    const part = drawn === found ? "" : `; the first ${drawn} are shown`;
    this.root.querySelector("[role=status]").textContent = `${matches} ${this.noun}${all === "1" ? "" : "s"}${part}`;
    this.more.hidden = drawn === found;
    return added[0]?.querySelector("button");
  }

  line(row) {
    const button = element("button", "opener", this.texts[row.cells[0]]);
    button.ariaExpanded = "false";
    const cells = this.columns.map((column, at) => {
      const text = this.texts[row.cells[at]];
      const content = column.kind === "state" ? element("span", `badge ${row.tone}`, text) : text;
      return element("td", Listing.classOf(column), at === 0 ? button : content);
    });
    const line = element("tr", "row", ...cells);
    line.addEventListener("click", (event) => {
      if (event.target !== button && String(getSelection())) return;
      const opens = button.ariaExpanded === "false";
      button.ariaExpanded = opens;
      if (opens) line.after(this.opened(row));
      else line.nextElementSibling.remove();
    });
    return line;
  }

  opened(row) {
    const list = element("dl", "");
    const add = (label, text, className) => list.append(element("dt", className, label), element("dd", className, text));
    this.columns.forEach((column, at) => {
      if (column.minor && this.texts[row.cells[at]]) add(column.title, this.texts[row.cells[at]], "stand-in");
    });
    for (let at = 0; at < row.details.length; at += 2) add(this.texts[row.details[at]], this.texts[row.details[at + 1]]);
    const cell = element("td", "", list);
    cell.colSpan = this.columns.length;
    return element("tr", "opened", cell);
  }

  move(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const buttons = [...this.body.querySelectorAll(".opener")];
    const next = step && buttons[buttons.indexOf(event.target) + step];
    if (next) {
      event.preventDefault();
      next.focus();
    }
  }

  // For other parts of the page: list what matches a search, or one value of a column.
  show({ search = "", title = "", value = "" }) {
    this.search.value = search;
    for (const [at, menu] of this.menus) {
      menu.value = this.columns[at].title === title ? this.texts.indexOf(value) : "";
    }
    this.filter();
    this.root.closest("section").scrollIntoView();
    (this.body.querySelector(".opener") ?? this.search).focus({ preventScroll: true });
  }
}

const listingRoot = document.getElementById("listing");
const listing = listingRoot && new Listing(listingRoot);
for (const button of document.querySelectorAll("[data-cause]")) {
  button.addEventListener("click", () => listing.show({ title: "Cause", value: button.dataset.cause }));
}
document.addEventListener("keydown", (event) => {
  if (listing && event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    listing.search.focus();
  }
});
