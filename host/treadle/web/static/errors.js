// What to tell the person, as opposed to a fault in this code.

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export class NoAnswer extends Refusal {
  constructor(message = "Cannot reach the daemon. Is it running?") {
    super(message);
  }
}

/** Whether the daemon knows of nothing by that id, or of more than one thing. */
export const isUnknownId = (error) => error instanceof Refusal && [400, 404].includes(error.status);
