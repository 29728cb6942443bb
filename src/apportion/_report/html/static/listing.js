// The searchable table. All its rows are data, and only a page of them is drawn.
class Listing {
  static PAGE = 50;
  static ORDERS = {
    number: { descending: "highest first", ascending: "lowest first" },
    text: { ascending: "A to Z", descending: "Z to A" },
  };

  constructor(root) {
    const { nouns, columns, texts, rows } = JSON.parse(root.querySelector("script").textContent);
    Object.assign(this, { root, nouns, columns, texts, only: null });
    this.given = rows.map(([tone, cells, values, details], index) => ({
      index, tone, values, details, cells: cells.map((cell) => [cell].flat()),
    }));
    this.lowered = texts.map((text) => text.toLowerCase());
    this.search = root.querySelector("input");
    this.body = root.querySelector("tbody");
    this.more = root.querySelector(".more");
    this.banner = root.querySelector(".only");
    this.menus = new Map();
    columns.forEach((column, at) => column.filters && this.addMenu(column, at));
    this.addSorting();
    choices.keep("search", this.search, () => this.filter());
    this.more.addEventListener("click", () => this.draw(4 * Listing.PAGE)?.focus());
    this.banner.querySelector("button").addEventListener("click", () => this.show({}));
    this.body.addEventListener("keydown", (event) => this.move(event));
    this.sort();
  }

  // A test of a text: whether it has a word, or has a name in quotes as a whole.
  static matcher(quoted, word) {
    if (!quoted) return (text) => text.includes(word);
    const name = quoted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    const whole = new RegExp(`(?<![\\p{L}\\p{N}_.-])${name}(?!\\.?[\\p{L}\\p{N}_-])`, "u");
    return (text) => text.includes(quoted) && whole.test(text);
  }

  textOf(row, at) {
    return row.cells[at].map((text) => this.texts[text]).join(", ");
  }

  nameOf(index) {
    return this.textOf(this.given[index], 0);
  }

  isMinor(at) {
    return this.columns[at].minor && at !== this.sortedBy;
  }

  classOf(at) {
    return this.columns[at].kind + (this.isMinor(at) ? " minor" : "");
  }

  // The order is a menu's value, since a narrow screen hides most headings.
  addSorting() {
    this.order = element("select", "order", new Option("Default order", ""));
    this.order.ariaLabel = "Order";
    this.headings = this.columns.map((column, at) => {
      const orders = Object.entries(Listing.ORDERS[column.kind === "number" ? "number" : "text"]);
      const options = orders.map(([order, words]) => new Option(`${column.title}, ${words}`, `${at} ${order}`));
      this.order.append(...options);
      const button = element("button", "", column.title);
      button.addEventListener("click", () => {
        options[Number(options[0].selected)].selected = true;
        this.sort();
        choices.save();
      });
      return Object.assign(element("th", "", button), { scope: "col" });
    });
    choices.keep("order", this.order, () => this.sort());
    this.root.querySelector(".controls").append(this.order);
    this.root.querySelector("thead").append(element("tr", "", ...this.headings));
  }

  addMenu(column, at) {
    const counts = new Map();
    for (const row of this.given) for (const text of row.cells[at]) counts.set(text, (counts.get(text) ?? 0) + 1);
    const menu = element("select", "", new Option(`Any ${column.title.toLowerCase()}`, ""));
    menu.ariaLabel = column.title;
    for (const [text, count] of counts) {
      // An option holds no elements, so a left-to-right mark keeps the count after the name.
      const name = this.texts[text] + (RIGHT_TO_LEFT.test(this.texts[text]) ? "\u200e" : "");
      if (name) menu.add(new Option(`${name} (${count.toLocaleString("en")})`, text));
    }
    menu.hidden = [...counts.values()].every((count) => count === this.given.length);
    choices.keep(column.title, menu, () => this.filter());
    this.menus.set(at, menu);
    this.root.querySelector(".controls").append(menu);
  }

  sort() {
    const [column, order] = this.order.value.split(" ");
    const at = (this.sortedBy = order ? Number(column) : -1);
    this.headings.forEach((heading, index) => {
      heading.className = this.classOf(index);
      heading.ariaSort = index === at ? order : null;
    });
    this.rows = this.given;
    if (order) {
      const numbered = this.columns.slice(0, at).filter((each) => each.kind === "number").length;
      const collator = new Intl.Collator("en", { numeric: true });
      const compare =
        this.columns[at].kind === "number"
          ? (a, b) => a.values[numbered] - b.values[numbered]
          : (a, b) => collator.compare(this.textOf(a, at), this.textOf(b, at));
      this.rows = this.given.toSorted((a, b) => (order === "ascending" ? compare(a, b) : compare(b, a)));
    }
    this.filter();
  }

  filter() {
    let found = this.only ? this.rows.filter((row) => this.only.rows.has(row.index)) : this.rows;
    for (const [at, menu] of this.menus) {
      if (menu.value) found = found.filter((row) => row.cells[at].includes(Number(menu.value)));
    }
    for (const [, quoted, word] of this.search.value.toLowerCase().matchAll(/["“]([^"“”]+)["”]|([^\s"“”]+)/g)) {
      const holds = this.lowered.map(Listing.matcher(quoted, word));
      const has = (cell) => cell.some((text) => holds[text]);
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
    this.root.querySelector("[role=status]").textContent = `${matches} ${this.nouns[all === "1" ? 0 : 1]}${part}`;
    this.more.hidden = drawn === found;
    return added[0]?.querySelector("button");
  }

  line(row) {
    const button = element("button", "opener", this.textOf(row, 0));
    button.ariaExpanded = "false";
    const cells = this.columns.map((column, at) => {
      const text = this.textOf(row, at);
      const content = column.kind === "state" ? element("span", `badge ${row.tone}`, text) : text;
      return element("td", this.classOf(at), at === 0 ? button : content);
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
      if (this.isMinor(at) && this.textOf(row, at)) add(column.title, this.textOf(row, at), "stand-in");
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

  // For other parts of the page: list only some rows, or those with one value in a column.
  show({ only = null, title = "", value = "" }) {
    this.search.value = "";
    this.only = only;
    this.banner.hidden = !only;
    this.banner.firstElementChild.replaceChildren(isolated(only?.words ?? ""));
    for (const [at, menu] of this.menus) {
      menu.value = this.columns[at].title === title ? this.texts.indexOf(value) : "";
    }
    this.filter();
    choices.save();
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
