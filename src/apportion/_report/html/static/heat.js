// A cluster's nodes, coloured by how much of one resource is in use. It is one stop for Tab.
class HeatMap {
  static MOST_NAMED = 24;

  constructor(grid, resources, nodes, largest) {
    Object.assign(this, { grid, resources, nodes, at: 0 });
    this.readout = grid.nextElementSibling;
    this.isNamed = largest <= HeatMap.MOST_NAMED;
    grid.classList.add(this.isNamed ? "named" : largest > 1200 ? "tiny" : "small");
    this.cells = nodes.map(() => grid.appendChild(element("i", "")));
    const under = (event) => this.cells.indexOf(event.target.closest(".heat > i"));
    grid.addEventListener("pointerover", (event) => this.point(under(event)));
    grid.addEventListener("dblclick", (event) => under(event) >= 0 && this.list());
    grid.addEventListener("focus", () => this.point(this.at));
    grid.addEventListener("keydown", (event) => this.press(event));
  }

  // Empty and full have colours of their own, with four steps between.
  static level(percent) {
    return percent >= 100 ? 5 : Math.ceil(percent / 25);
  }

  colour(resource) {
    this.nodes.forEach(([name, , note, uses], at) => {
      const use = uses[resource];
      const cell = this.cells[at];
      cell.className = use ? `h${HeatMap.level(use[0])}` : "absent";
      cell.classList.toggle("cordoned", note === "cordoned");
      if (this.isNamed) cell.replaceChildren(element("b", "", name), element("span", "", use ? use[1] : "none"));
    });
  }

  point(at) {
    if (!this.nodes[at]) return;
    this.cells[this.at].classList.remove("current");
    this.cells[at].classList.add("current");
    this.at = at;
    const [name, , note, uses] = this.nodes[at];
    const amounts = uses.flatMap((use, resource) => (use ? [`${this.resources[resource]} ${use[1]}`] : []));
    this.readout.textContent = `${name}: ${[...amounts, note].filter(Boolean).join(", ")}`;
  }

  press(event) {
    const across = getComputedStyle(this.grid).gridTemplateColumns.split(" ").length;
    const step = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: across, ArrowUp: -across }[event.key];
    if (step) this.point(this.at + step);
    else if (event.key === "Enter") this.list();
    else return;
    event.preventDefault();
  }

  list() {
    listing.show({ search: `"${this.nodes[this.at][1]}"` });
  }
}

const heatData = document.getElementById("heat-data");
if (heatData) {
  const { resources, clusters } = JSON.parse(heatData.textContent);
  const largest = clusters.reduce((most, nodes) => Math.max(most, nodes.length), 0);
  const maps = [...document.querySelectorAll(".heat")].map(
    (grid) => new HeatMap(grid, resources, clusters[grid.dataset.cluster], largest),
  );
  const menu = document.getElementById("heat-resource");
  const colour = () => maps.forEach((map) => map.colour(menu.selectedIndex));
  menu.append(...resources.map((name) => new Option(name)));
  menu.addEventListener("change", colour);
  colour();
}
