// Zooming enlarges the pictures inside a scrolling box. The browser then pans them by touch and by keyboard,
// stops at their edges, and hands scrolling on to the page.
const MAX_ZOOM = 16;
const PIXELATED_ZOOM = 2;
const WHEEL_PER_DOUBLING = 200;

for (const viewer of document.querySelectorAll(".viewer")) {
  const find = (selector) => viewer.querySelector(selector);
  const stage = find(".stage"), scroller = find(".scroller"), split = find(".split");
  let zoom = 1, drag = null, pinch = null;

  const choose = () => {
    const pictures = viewer.querySelectorAll("template")[find(".crop").selectedIndex].content;
    const named = (name) => pictures.querySelector(`[alt="${name}"]`);
    const rendering = find(".rendering").value, legends = [];
    for (const side of ["left", "right"]) {
      const method = find(`select.${side}`).value, picture = named(method) ?? named(`${method}, ${rendering}`);
      find(`img.${side}`).src = picture.getAttribute("src");
      find(`.label.${side}`).textContent = method;
      stage.style.setProperty("--aspect", picture.getAttribute("width") / picture.getAttribute("height"));
      legends.push(named(method) ? method : rendering);
    }
    for (const legend of viewer.querySelectorAll(".legend")) legend.hidden = !legends.includes(legend.dataset.name);
    draw();
  };
  const draw = () => {
    stage.style.setProperty("--zoom", zoom);
    stage.style.setProperty("--sampling", zoom > PIXELATED_ZOOM ? "pixelated" : "auto");
    stage.style.setProperty("--split", `${split.value}%`);
    stage.style.setProperty("--edge", `calc(${scroller.scrollLeft}px + ${split.value / zoom}%)`);
  };

  const place = ({ clientX, clientY }) => {
    const { left, top } = stage.getBoundingClientRect();
    return [clientX - left, clientY - top];
  };
  const groundAt = ([x, y]) => [(scroller.scrollLeft + x) / zoom, (scroller.scrollTop + y) / zoom];
  const hold = (ground, [x, y], wanted = zoom) => {
    zoom = Math.min(MAX_ZOOM, Math.max(1, wanted));
    draw();
    scroller.scrollTo(ground[0] * zoom - x, ground[1] * zoom - y);
    draw();
  };
  const zoomBy = (factor, about = [stage.clientWidth / 2, stage.clientHeight / 2]) =>
    hold(groundAt(about), about, zoom * factor);

  stage.onpointerdown = (event) => {
    const onDivider = event.target.matches(".divider");
    if (event.pointerType === "touch" && !onDivider) return;
    stage.setPointerCapture(event.pointerId);
    drag = { splits: onDivider || zoom === 1, ground: groundAt(place(event)) };
  };
  stage.onpointermove = (event) => {
    if (!drag || pinch) return;
    if (drag.splits) split.value = (100 * place(event)[0]) / stage.clientWidth;
    else hold(drag.ground, place(event));
    draw();
  };
  stage.onpointerup = stage.onpointercancel = () => (drag = null);

  const onTouch = (event) => {
    if (event.touches.length !== 2) return (pinch = null);
    if (event.cancelable) event.preventDefault();
    const [[x0, y0], [x1, y1]] = [...event.touches].map(place);
    const middle = [(x0 + x1) / 2, (y0 + y1) / 2], distance = Math.hypot(x1 - x0, y1 - y0) || 1;
    drag = null;
    pinch ??= { ground: groundAt(middle), zoom, distance };
    hold(pinch.ground, middle, (pinch.zoom * distance) / pinch.distance);
  };
  for (const type of ["touchstart", "touchmove", "touchend", "touchcancel"]) {
    stage.addEventListener(type, onTouch, { passive: false });
  }
  stage.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // a touchpad's pinch comes with Ctrl too
    event.preventDefault();
    zoomBy(2 ** (-event.deltaY / WHEEL_PER_DOUBLING), place(event));
  };
  scroller.onkeydown = (event) => {
    const factor = { "+": 2, "=": 2, "-": 0.5 }[event.key];
    if (factor && !event.ctrlKey && !event.metaKey) zoomBy(factor);
  };
  find(".in").onclick = () => zoomBy(2);
  find(".out").onclick = () => zoomBy(0.5);
  find(".controls").onchange = choose;
  split.oninput = scroller.onscroll = draw;
  addEventListener("pageshow", choose); // after Back, a browser may have set the menus
  choose();
}
