// A cluster's nodes, coloured by how much of one resource is in use. It is one stop for Tab.
class HeatMap {
  static MOST_NAMED = 24;
  static LONG_NAME = 14;

  constructor(grid, data) {
    Object.assign(this, { grid, data, shown: [], at: 0 });
    this.nodes = data.clusters[grid.dataset.cluster].map(([name, key, note, uses, labels, rows, others]) => ({
      name, key, note, uses, rows, others, values: data.values[labels],
    }));
    this.readout = grid.nextElementSibling;
    const under = (event) => this.cells.indexOf(event.target.closest(".heat > i"));
    grid.addEventListener("pointerover", (event) => this.point(under(event)));
    grid.addEventListener("dblclick", (event) => under(event) >= 0 && this.list());
    grid.addEventListener("focus", () => this.point(this.at));
    grid.addEventListener("keydown", (event) => this.press(event));
  }

  // Empty and full have colours of their own, with four steps between.
  static level([used, has]) {
    return used >= has ? 5 : Math.ceil((used / has) * 4);
  }

  // The start that long names share, up to a separator. It is shown once, as they differ in the rest.
  static sharedStart(names) {
    if (names.length < 2 || names.every((name) => name.length <= HeatMap.LONG_NAME)) return "";
    let start = names[0];
    for (const name of names) while (!name.slice(0, -1).startsWith(start)) start = start.slice(0, -1);
    return start.replace(/[^-.]*$/, "");
  }

  static summary(nodes, resource) {
    const [used, has] = [0, 1].map((part) => nodes.reduce((sum, node) => sum + (node.uses[resource]?.[part] ?? 0), 0));
    let percent = Math.round((used / has) * 100);
    if (used > 0 && used < has) percent = Math.min(Math.max(percent, 1), 99); // neither empty nor full
    return `${nodes.length.toLocaleString("en")} node${nodes.length === 1 ? "" : "s"}${has ? `, ${percent}% in use` : ""}`;
  }

  find(search) {
    this.found = this.nodes.filter((node) => node.key.toLowerCase().includes(search));
    this.grid.closest(".cluster").hidden = Boolean(search) && !this.found.length;
    return this.found.length;
  }

  // `label` is the place of the label to group by, or -1. `largest` is the most nodes of any map.
  draw(resource, label, largest) {
    const isNamed = largest <= HeatMap.MOST_NAMED;
    this.grid.className = `heat ${isNamed ? "named" : largest > 1200 ? "tiny" : "small"}`;
    const groups = Map.groupBy(this.found, (node) => node.values[label] ?? null);
    const collator = new Intl.Collator("en", { numeric: true });
    const values = [...groups.keys()].sort((a, b) => (a === null) - (b === null) || collator.compare(a, b));
    const parts = document.createDocumentFragment();
    Object.assign(this, { shown: [], cells: [], at: 0 });
    for (const value of values) {
      const nodes = groups.get(value);
      if (label >= 0) {
        const title = element("b", "", value === null ? "without the label" : value || "empty");
        parts.append(element("div", "group", title, " ", element("span", "note", HeatMap.summary(nodes, resource))));
      }
      const start = isNamed ? HeatMap.sharedStart(nodes.map((node) => node.name)) : "";
      if (start) parts.append(element("div", "start note", `${start}…`));
      for (const node of nodes) {
        const use = node.uses[resource];
        const cell = element("i", use ? `h${HeatMap.level(use)}` : "absent");
        cell.classList.toggle("cordoned", node.note === "cordoned");
        const name = start ? `…${node.name.slice(start.length)}` : node.name;
        if (isNamed) cell.append(element("b", "", name), element("span", "", use ? use[2] : "none"));
        this.shown.push(node);
        this.cells.push(parts.appendChild(cell));
      }
    }
    this.grid.replaceChildren(parts);
    this.readout.replaceChildren(this.readout.dataset.hint);
    if (this.shown.length === 1) this.point(0);
  }

  point(at) {
    const node = this.shown[at];
    if (!node) return;
    this.cells[this.at].classList.remove("current");
    this.cells[at].classList.add("current");
    this.at = at;
    const amounts = node.uses.flatMap((use, resource) => (use ? [`${this.data.resources[resource]} ${use[2]}`] : []));
    const work = [...node.rows.slice(0, 3).map((row) => listing.nameOf(row)), node.others].filter(Boolean);
    if (node.rows.length > 3) work.push(`and ${node.rows.length - 3} more`);
    const about = `${node.name}: ${[...amounts, node.note].filter(Boolean).join(", ")}.`;
    this.readout.replaceChildren(isolated(`${about} ${work.length ? `On it: ${work.join(", ")}.` : "No pods."}`));
  }

  // The nearest cell in the next line, up or down. Groups leave lines of any length.
  inNextLine(sign) {
    const { offsetTop: top, offsetLeft: left } = this.cells[this.at];
    let at = this.at;
    while (this.cells[at]?.offsetTop === top) at += sign;
    const line = this.cells[at]?.offsetTop;
    const distance = (index) => Math.abs(this.cells[index].offsetLeft - left);
    while (line !== undefined && this.cells[at + sign]?.offsetTop === line && distance(at + sign) < distance(at)) at += sign;
    return at;
  }

  press(event) {
    const across = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    const down = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!this.shown.length) return;
    if (across) this.point(this.at + across);
    else if (down) this.point(this.inNextLine(down));
    else if (event.key === "Enter") this.list();
    else return;
    event.preventDefault();
  }

  list() {
    const { key, rows, others } = this.shown[this.at];
    const rest = others && ` Also on it, with nothing to decide: ${others}.`;
    listing.show({ only: { rows: new Set(rows), words: `The work on node ${key}.${rest}` } });
  }
}

const heatData = document.getElementById("heat-data");
if (heatData) {
  const data = JSON.parse(heatData.textContent);
  const maps = [...document.querySelectorAll(".heat")].map((grid) => new HeatMap(grid, data));
  const [search, resource, label, status] = ["search", "resource", "label", "status"].map((name) =>
    document.getElementById(`heat-${name}`),
  );
  const draw = () => {
    const text = search.value.toLowerCase().replace(/["“”]/g, "").trim();
    const counts = maps.map((map) => map.find(text));
    for (const map of maps) map.draw(resource.selectedIndex, label.selectedIndex - 1, Math.max(...counts));
    const found = counts.reduce((a, b) => a + b);
    status.textContent = text && `${found.toLocaleString("en")} node${found === 1 ? "" : "s"} found`;
    if (text) document.querySelector("#clusters .rest")?.setAttribute("open", "");
  };
  resource.append(...data.resources.map((name) => new Option(name)));
  label.append(...data.labels.map((name) => new Option(`Group by ${name}`, name)));
  label.hidden = !data.labels.length;
  for (const control of [search, resource, label]) choices.keep(control.id, control, draw);
  search.addEventListener("keydown", (event) => {
    if (event.key === "Enter") maps.find((map) => map.found.length)?.list();
  });
  draw();
}
