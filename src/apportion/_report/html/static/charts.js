// Reading values off a chart, with the pointer or the arrow keys. The lines themselves are the data.
for (const chart of document.querySelectorAll(".chart")) {
  const plot = chart.querySelector(".plot");
  const cursor = plot.querySelector(".cursor");
  const size = plot.querySelector("svg").viewBox.baseVal.width;
  const lines = [...plot.querySelectorAll("polyline")];
  const readings = chart.querySelectorAll(".reading");
  const { xTop, xUnit, yTop, yUnit } = chart.dataset;
  let share = 0.5;

  const worded = (value, unit) =>
    value.toLocaleString("en", value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 }) + unit;

  const heightAt = (line, x) => {
    const points = [...line.points];
    const next = points.findIndex((point) => point.x >= x);
    if (next < 0) return null;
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
  chart.addEventListener("blur", clear);
  chart.addEventListener("keydown", (event) => {
    const step = { ArrowRight: 0.01, ArrowLeft: -0.01, Home: -1, End: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    read(Math.round((share + step) * 100) / 100);
  });
}
