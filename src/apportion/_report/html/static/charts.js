// Reading values off a chart, with the pointer or the arrow keys. The lines themselves are the data.
const SLACK = 0.002; // more than the rounding of a point, so that a step's first instant reads as that step
for (const chart of document.querySelectorAll(".chart")) {
  const plot = chart.querySelector(".plot");
  const cursor = plot.querySelector(".cursor");
  const size = plot.querySelector("svg").viewBox.baseVal.width;
  const lines = [...plot.querySelectorAll("polyline")];
  const readings = chart.querySelectorAll(".reading");
  const { xTop, xUnit, xStep, yTop, yUnit } = chart.dataset;
  let share = 0.5;

  const worded = (value, unit) =>
    value.toLocaleString("en", value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 }) + unit;

  const heightAt = (line, x) => {
    const points = [...line.points];
    if (!points.length || x > points.at(-1).x + SLACK) return null;
    const after = points.findIndex((point) => point.x > x + SLACK);
    const next = after < 0 ? points.length - 1 : after;
    const [a, b] = [points[Math.max(next - 1, 0)], points[next]];
    return 1 - (a.x === b.x ? b.y : a.y + ((b.y - a.y) * (x - a.x)) / (b.x - a.x)) / size;
  };

  const read = (at) => {
    share = Math.min(Math.max(at, 0), 1);
    cursor.hidden = false;
    cursor.style.left = `${share * 100}%`;
    chart.querySelector(".where").textContent = `at ${worded(share * xTop, xUnit)}`;
    lines.forEach((line, index) => {
      const height = heightAt(line, share * size);
      readings[index].textContent = height === null ? "-" : worded(height * yTop, yUnit);
    });
  };

  const clear = () => {
    cursor.hidden = true;
    for (const each of [...readings, chart.querySelector(".where")]) each.textContent = "";
  };

  const follow = (event) => {
    const box = plot.getBoundingClientRect();
    read((event.clientX - box.left) / box.width);
  };

  plot.addEventListener("pointermove", follow);
  plot.addEventListener("pointerdown", follow);
  plot.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && clear());
  chart.addEventListener("focusout", clear);
  for (const peak of chart.querySelectorAll(".peak")) {
    for (const type of ["focus", "click"]) peak.addEventListener(type, () => read(Number(peak.dataset.at)));
  }
  chart.addEventListener("keydown", (event) => {
    const steps = { ArrowRight: 1, ArrowLeft: -1, PageUp: 10, PageDown: -10, Home: -1e6, End: 1e6 }[event.key];
    if (!steps) return;
    event.preventDefault();
    read(share + steps * xStep);
  });
}
