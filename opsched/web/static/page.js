// Sends the form as a job, and follows it. Users' names go into the page only as textContent.
// The results are HTML in which the server has escaped them.

const token = new URL(import.meta.url).searchParams.get("token");
const $ = (id) => document.getElementById(id);
const form = $("order");
const PAUSE_MS = 400;
const OPEN = ["uploading", "waiting", "running"];

let chosen = null; // the id of the job on view
let shown = ""; // the path of the results on view
let round = 0; // a later call of follow() ends an earlier one

async function call(path, options = {}) {
  const headers = { authorization: `Bearer ${token}` };
  const response = await fetch(`/api/jobs${path}`, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer. Is `opsched serve` still running?");
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).detail : await response.text());
}

function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

const complain = (error) => say($("problem"), error.message);

// The form

const objectives = [...$("objectives").querySelectorAll("div")].map((row) => {
  const [box, weight] = row.querySelectorAll("input");
  return { box, weight };
});

function updateForm() {
  const source = form.elements.source.value;
  for (const part of form.querySelectorAll("[data-source]")) {
    part.hidden = part.dataset.source !== source;
  }
  const workload = $("workload").selectedOptions[0].dataset;
  $("about").textContent = workload.about;
  $("sizes").placeholder = source === "workload" ? workload.sizes : "";

  const hasEnergy = "energy" in $("target").selectedOptions[0].dataset;
  const preset = JSON.parse($("preset").selectedOptions[0].dataset.weights ?? "null");
  for (const { box, weight } of objectives) {
    if (preset) [box.checked, weight.value] = [box.value in preset, preset[box.value] ?? 1];
    box.disabled = box.value === "energy" && !hasEnergy;
    box.parentElement.title = box.disabled ? "This target has no energy model." : "";
    box.checked &&= !box.disabled;
    weight.disabled = !box.checked || $("preset").value === "pareto";
  }
}

function model(source) {
  if (source === "workload") return { name: $("workload").value };
  const body = source === "text" ? new Blob([$("text").value]) : $("file").files[0];
  if (!body) throw new Error("Choose an ONNX file first.");
  if (body.size > Number(form.dataset.mostBytes)) throw new Error(form.dataset.tooLarge);
  return { name: body.name ?? "pasted text", body };
}

async function submit() {
  const source = form.elements.source.value;
  const { name, body } = model(source);
  const wanted = objectives.filter(({ box }) => box.checked);
  if (!wanted.length) throw new Error("Choose at least one objective.");
  const query = new URLSearchParams({
    source,
    name,
    objectives: wanted.map(({ box }) => box.value),
    weights: $("preset").value === "pareto" ? "pareto" : wanted.map(({ weight }) => weight.value),
  });
  for (const id of ["target", "sizes", "budget", "algorithms", "time_limit", "seed"]) {
    query.set(id, $(id).value);
  }
  chosen = (await (await call(`?${query}`, { method: "POST", body })).json()).id;
  await follow();
  $("job").scrollIntoView({ behavior: "smooth", block: "nearest" });
}

// The job

function status(job) {
  const seconds = `${job.seconds.toFixed(0)} s`;
  if (job.state === "done") return `Done in ${seconds}.`;
  if (job.state === "cancelled") return "Cancelled.";
  if (job.state === "failed") return "Failed.";
  if (job.state !== "running") return "Waiting for its turn.";
  const count = job.total ? `: ${job.done} of ${job.total}` : "";
  const score = job.score < 1 ? `, best score ${job.score.toFixed(3)}` : "";
  return `${job.phase || "Starting"}${count}${score} (${seconds})`;
}

function showList(jobs) {
  const title = (job) => `${job.name} on ${job.target}: ${job.state}`;
  const key = JSON.stringify(jobs.map((job) => [job.id, job.state]));
  if ($("jobs").dataset.key !== key) {
    $("jobs").dataset.key = key;
    $("jobs").replaceChildren(...jobs.map((job) => new Option(title(job), job.id)).reverse());
  }
  if ($("jobs").value !== chosen) $("jobs").value = chosen;
  $("jobs").hidden = jobs.length < 2;
}

async function showJob(job) {
  const name = ["result.html", "analysis.html"].find((file) => job.files.includes(file));
  const path = name ? `/${job.id}/${name}` : "";
  if (path !== shown) {
    const html = path && (await (await call(path)).text());
    if (job.id !== chosen) return;
    [$("results").innerHTML, shown] = [html, path];
  }
  $("job").hidden = false;
  $("job").dataset.state = job.state;
  say($("job-title"), `${job.name} on ${job.target}`);
  say($("status"), status(job));
  say($("failure"), job.message);
  say($("notes"), job.notes.map((note) => `Note: ${note}.`).join("\n"));
  $("cancel").hidden = $("bar").hidden = !OPEN.includes(job.state);
  if (job.total) $("bar").value = job.done / job.total;
  else $("bar").removeAttribute("value");
  for (const link of $("downloads").children) {
    link.hidden = !job.files.includes(link.dataset.file);
    link.href = `/api/jobs/${job.id}/${link.dataset.file}?token=${token}`;
  }
}

async function follow() {
  const own = ++round;
  const jobs = await (await call("")).json();
  if (own !== round || !jobs.length) return;
  const job = jobs.find(({ id }) => id === chosen) ?? jobs.at(-1);
  chosen = job.id;
  showList(jobs);
  await showJob(job);
  if (jobs.some(({ state }) => OPEN.includes(state))) {
    setTimeout(() => own === round && follow().catch(complain), PAUSE_MS);
  }
}

$("objectives").addEventListener("input", () => {
  if ($("preset").value !== "pareto") $("preset").value = "";
});
$("workload").addEventListener("change", () => ($("sizes").value = ""));
form.addEventListener("change", updateForm);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  say($("problem"), "");
  $("start").disabled = true;
  submit()
    .catch(complain)
    .finally(() => ($("start").disabled = false));
});
const drop = form.querySelector(".drop");
drop.addEventListener("dragover", (event) => event.preventDefault());
drop.addEventListener("drop", (event) => {
  event.preventDefault();
  $("file").files = event.dataTransfer.files;
});
$("cancel").addEventListener("click", () =>
  call(`/${chosen}/cancel`, { method: "POST" }).then(follow).catch(complain),
);
$("jobs").addEventListener("change", () => {
  chosen = $("jobs").value;
  follow().catch(complain);
});

updateForm();
follow().catch(complain);
