// Everything that a user or a model wrote goes in as a text node, never as markup.
const find = (selector) => document.querySelector(selector);
const make = (tag, ...children) => {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
};
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const names = (label) => [label].flat().join(", ") || "none";

function highlighted(text, clues) {
  const literal = (clue) => clue.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const any = [...clues].sort((a, b) => b.length - a.length).map(literal).join("|");
  const pieces = any ? text.split(new RegExp(`(?<![a-z])(${any})(?![a-z])`)) : [text];
  return pieces.map((piece, at) => (at % 2 ? make("mark", piece) : piece));
}

function show(text, answer) {
  const likeliest = Object.entries(answer.probabilities).sort((a, b) => b[1] - a[1]).slice(0, 8);
  const parts = {
    label: [answer.status === "ok" ? names(answer.label) : `No label (${answer.status})`],
    detail: [[answer.decided_by && `decided by ${answer.decided_by}`, answer.detail].filter(Boolean).join("; ")],
    text: highlighted(text, answer.clues),
    probabilities: likeliest.flatMap(([label, value]) => [
      make("span", label),
      Object.assign(make("progress"), { value }),
      make("span", percent(value)),
    ]),
    clues: [answer.clues.join("; ")],
    reasoning: [answer.reasoning, ...(answer.explained_afterwards ? [make("small", " Written after the decision.")] : [])],
    precedents: answer.precedents.map((near) =>
      make("p", make("b", names(near.label)), make("small", near.model_labelled ? " model-labelled " : " "), near.text)),
  };
  for (const [id, children] of Object.entries(parts)) find(`#${id}`).replaceChildren(...children);
}

find("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const { text, explain, token } = event.target.elements;
  const asked = text.value;
  find("button").disabled = find("main").hidden = true;
  find("#error").textContent = "";
  try {
    const response = await fetch("predict", {
      method: "POST",
      headers: { "Content-Type": "application/json", Authorization: `Bearer ${token.value}` },
      body: JSON.stringify({ texts: [asked], explain: explain.checked }),
    });
    if (response.status === 401) find("#token").hidden = false;
    if (!response.ok) throw new Error(await response.text());
    show(asked, (await response.json()).predictions[0]);
    find("main").hidden = false;
  } catch (error) {
    find("#error").textContent = error.message;
  }
  find("button").disabled = false;
});
