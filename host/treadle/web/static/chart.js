// A column chart that can be read by pointer, arrow keys or screen reader.

import { fill, h } from "./dom.js";

/** `draw(points, caption)` takes [{label, value, estimated?}], and what to say while no column is chosen. */
export function chart(name, format) {
  let [points, caption, chosen] = [[], "", null];
  const [readout, scale, ticks] = [h("span"), h("div.scale"), h("div.ticks")];
  const plot = h("div.plot", {
    tabindex: 0,
    role: "slider",
    "aria-label": name,
    "aria-valuenow": 0,
    onpointermove: point,
    onpointerdown: point,
    onpointerleave: (event) => event.pointerType === "mouse" && choose(null),
    onblur: () => choose(null),
    onkeydown(event) {
      const now = chosen ?? points.length;
      const next = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: points.length }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      choose(next);
    },
  });

  function point(event) {
    const { left, width } = plot.getBoundingClientRect();
    choose(Math.floor(((event.clientX - left) / width) * points.length));
  }

  function choose(n) {
    plot.children[chosen]?.classList.remove("chosen");
    chosen = n === null || !points.length ? null : Math.max(0, Math.min(n, points.length - 1));
    plot.children[chosen]?.classList.add("chosen");
    const text = chosen === null ? caption : describe(points[chosen]);
    readout.textContent = plot.ariaValueText = text;
    Object.assign(plot, { ariaValueNow: chosen ?? 0, ariaValueMax: points.length });
  }

  function describe({ label, value, estimated }) {
    return `${label}: ${format(value)}${estimated ? `, ${format(estimated)} of it estimated` : ""}`;
  }

  function draw(...given) {
    [points, caption] = given;
    const top = roundUp(Math.max(...points.map(({ value }) => value)) || 1);
    const height = (value) => (value ? `max(${(value / top) * 100}%, 2px)` : "0");
    const column = ({ value, estimated }) => {
      const hatched = estimated > 0 && h("span.hatched", { style: { height: `${(estimated / value) * 100}%` } });
      return h("div", h("i", { style: { height: height(value) } }, hatched));
    };
    const labelled = new Set([points[0], points.length > 6 && points[points.length >> 1], points.at(-1)]);
    fill(plot, points.map(column)).classList.toggle("dense", points.length > 31);
    fill(scale, h("span", format(top)), h("span", format(top / 2)), h("span", "0"));
    fill(
      ticks,
      [...labelled].map((point) => point && h("span", point.label)),
    );
    choose(chosen);
  }

  return { element: h("figure.chart", h("figcaption", h("b", name), readout), scale, plot, ticks), draw };
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 5, 6, 8, 10].map((step) => step * power).find((top) => top >= value) ?? value;
}
