// What is typed into a form, kept through a look at another page or a reload, and sent once.

import { post } from "./api.js";
import { NoAnswer } from "./errors.js";

export class Draft {
  #name;
  #inputs;
  #key; // stays the same for as long as the fields do

  /** Fills in `inputs`, by their names, from the draft of this name, and keeps it in step with them. */
  constructor(name, inputs) {
    [this.#name, this.#inputs] = [`draft ${location.pathname} ${name}`, inputs];
    const { values = {}, key = newKey(), unconfirmed = false } = JSON.parse(sessionStorage.getItem(this.#name)) ?? {};
    this.#key = key;
    /** Whether it was sent as it stands, and no answer came. */
    this.unconfirmed = unconfirmed;
    for (const input of inputs) {
      input.value = values[input.name] ?? input.value;
      input.addEventListener("input", () => this.changed());
    }
  }

  /** Call it after changing a field from code. */
  changed() {
    [this.#key, this.unconfirmed] = [newKey(), false];
    this.#save();
  }

  /** Sending the same draft again, after an answer that was lost, does not do it twice. */
  async send(path, body) {
    const key = this.#key;
    this.unconfirmed = true;
    this.#save();
    try {
      const answer = await post(path, body, key);
      if (key === this.#key) this.clear(); // Else more was typed meanwhile, and that stays.
      return answer;
    } catch (error) {
      if (!(error instanceof NoAnswer)) this.unconfirmed = false;
      this.#save();
      throw error;
    }
  }

  clear() {
    for (const input of this.#inputs) input.value = "";
    [this.#key, this.unconfirmed] = [newKey(), false];
    sessionStorage.removeItem(this.#name);
  }

  #save() {
    const values = Object.fromEntries(this.#inputs.map(({ name, value }) => [name, value]));
    try {
      sessionStorage.setItem(this.#name, JSON.stringify({ values, key: this.#key, unconfirmed: this.unconfirmed }));
    } catch (error) {
      if (error.name !== "QuotaExceededError") throw error; // Else it is still in the form, and can be sent.
    }
  }
}

// crypto.randomUUID is missing on plain HTTP, but for localhost.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
