"use strict";
const PAGE = 25;
const byId = (id) => document.getElementById(id);
const { columns, rows } = JSON.parse(byId("data").textContent);
const map = byId("map"), table = document.querySelector("table");
const heads = [...table.tHead.rows[0].cells], outlines = [...map.querySelectorAll(".glaciers path")];
const texts = rows.map((row) => row.filter((cell) => typeof cell === "string").join(" ").toLowerCase());
const collator = new Intl.Collator("en", { numeric: true });
const order = rows.map((_, index) => index);
let listed = order, page = 0, chosen = -1;

// Only one page of rows is ever in the document, so the table stays quick at any length.
function draw() {
  const start = page * PAGE, shown = listed.slice(start, start + PAGE), body = table.tBodies[0];
  body.replaceChildren();
  for (const index of shown) {
    const line = body.insertRow();
    line.classList.toggle("chosen", index === chosen);
    line.onclick = () => { choose(index); approach(); };
    rows[index].forEach((value, column) => {
      const cell = line.insertCell(), decimals = columns[column][1];
      if (decimals === null) cell.title = value ?? "";
      cell.className = heads[column].className;
      cell.textContent = value === null ? "–" : decimals === null ? value : Number(value.toFixed(decimals)).toFixed(decimals);
    });
  }
  byId("range").textContent = `${start + Math.sign(shown.length)} to ${start + shown.length} of ${listed.length}`;
  byId("previous").disabled = page === 0;
  byId("next").disabled = start + PAGE >= listed.length;
}

function filter() {
  const wanted = byId("filter").value.trim().toLowerCase();
  listed = order.filter((index) => texts[index].includes(wanted));
  page = 0;
  draw();
}

function sort(column) {
  const text = columns[column][1] === null, now = heads[column].getAttribute("aria-sort");
  const sign = (now ? now === "descending" : text) ? 1 : -1;
  heads.forEach((head) => head.removeAttribute("aria-sort"));
  heads[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  order.sort((i, j) => {
    const a = rows[i][column], b = rows[j][column];
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (text ? collator.compare(a, b) : a - b);
  });
  filter();
}

function choose(index) {
  chosen = index;
  byId("chosen").setAttribute("d", outlines[index].getAttribute("d"));
  if (!listed.includes(index)) { byId("filter").value = ""; filter(); }
  page = Math.floor(listed.indexOf(index) / PAGE);
  draw();
}

const box = map.viewBox.baseVal, width = box.width, height = box.height;
const centre = () => ({ x: box.x + box.width / 2, y: box.y + box.height / 2 });
const pointed = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());

function look({ x, y }, span) {
  const share = Math.min(1, Math.max(span / width, 1 / 100)), w = share * width, h = share * height;
  const within = (start, room) => Math.min(Math.max(start, 0), room);
  map.setAttribute("viewBox", [within(x - w / 2, width - w), within(y - h / 2, height - h), w, h].join(" "));
  const perPixel = map.dataset.metres / map.getScreenCTM().a, power = 10 ** Math.floor(Math.log10(140 * perPixel));
  const metres = [5, 2, 1].map((n) => n * power).find((length) => length <= 140 * perPixel);
  byId("scale").style.width = `${metres / perPixel}px`;
  byId("scale").textContent = metres >= 1000 ? `${metres / 1000} km` : `${metres} m`;
}

function approach() {
  const b = byId("chosen").getBBox(), span = 2 * Math.max(b.width, b.height * width / height, width / 20);
  look({ x: b.x + b.width / 2, y: b.y + b.height / 2 }, span);
  map.scrollIntoView({ block: "nearest" });
}

let grip = null, dragged = false;
map.onpointerdown = (event) => { grip = pointed(event); dragged = false; };
map.onpointermove = (event) => {
  if (!grip || !event.buttons) return;
  const now = pointed(event), { x, y } = centre();
  dragged = true;
  look({ x: x + grip.x - now.x, y: y + grip.y - now.y }, box.width);
};
map.onclick = (event) => { if (!dragged && outlines.includes(event.target)) choose(outlines.indexOf(event.target)); };
map.ondblclick = (event) => look(pointed(event), box.width / 2);
byId("in").onclick = () => look(centre(), box.width / 2);
byId("out").onclick = () => look(centre(), box.width * 2);
byId("all").onclick = () => look(centre(), width);
window.onresize = () => look(centre(), box.width);
for (const input of document.querySelectorAll("[data-layer]")) {
  input.onchange = () => { byId(input.dataset.layer).style.display = input.checked ? "" : "none"; };
}
heads.forEach((head, column) => { head.onclick = () => sort(column); });
byId("filter").oninput = filter;
byId("previous").onclick = () => { page -= 1; draw(); };
byId("next").onclick = () => { page += 1; draw(); };
sort(columns.findIndex(([name]) => name === table.dataset.sort));
look(centre(), width);
