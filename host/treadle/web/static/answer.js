// Fields for a server's question, from its JSON Schema. The daemon checks the answer against the schema.

import { exact, h } from "./dom.js";
import { Refusal } from "./errors.js";
import { field } from "./forms.js";

export function answerFields({ properties = {}, required = [] }) {
  const entries = Object.entries(properties).map(([name, schema]) => {
    const { input, read } = control(name, schema);
    input.required = required.includes(name) && schema.default === undefined;
    const words = (value) => exact(String(value));
    return { name, read, element: field(words(schema.title ?? name), input, words(schema.description ?? "")) };
  });
  const fields = entries.map(({ element }) => element);
  return {
    element: h("div.stack", fields),
    read: () => Object.fromEntries(entries.map(({ name, read }) => [name, read()])),
  };
}

/** `read` gives undefined for a field that was left empty. */
function control(name, schema) {
  const multiple = schema.type === "array";
  const choices = choicesOf(multiple ? (schema.items ?? {}) : schema);
  if (choices) {
    const options = choices.map(([value, title], n) => {
      const selected = [schema.default].flat().includes(value);
      return h("option", { value: n, selected }, exact(String(title ?? value)));
    });
    const input = h("select", { multiple }, !multiple && h("option", { value: "" }, "Choose…"), options);
    const chosen = () => choices.filter((_, n) => options[n].selected).map(([value]) => value);
    return { input, read: () => (multiple && chosen().length ? chosen() : chosen()[0]) };
  }
  const numeric = ["number", "integer"].includes(schema.type);
  const text = schema.type === "string";
  const value = text ? schema.default : JSON.stringify(schema.default);
  const input = h("input", { value, ...(numeric ? { type: "number", step: "any" } : {}) });
  if (!text && !numeric) input.placeholder = "JSON";
  const read = () => {
    try {
      return !input.value ? undefined : text ? input.value : numeric ? +input.value : JSON.parse(input.value);
    } catch {
      throw new Refusal(`${name} must be JSON, such as ["a", "b"].`);
    }
  };
  return { input, read };
}

function choicesOf(schema) {
  if (schema.type === "boolean") return [true, false].map((value) => [value, value ? "Yes" : "No"]);
  if (schema.enum) return schema.enum.map((value, n) => [value, schema.enumNames?.[n]]);
  const titled = schema.oneOf ?? schema.anyOf;
  return titled?.every((one) => one.const !== undefined) && titled.map((one) => [one.const, one.title]);
}
