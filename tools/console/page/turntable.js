// A mesh or a cloud that turns by mouse, finger or keys. It is drawn only when it moves.

import { bytesOf, imageOf } from "./dom.js";

const VERTEX = `#version 300 es
layout(location = 0) in vec3 place;
layout(location = 1) in vec3 color;
layout(location = 2) in vec2 uv;
uniform vec4 sphere;
uniform vec2 turn, scale;
uniform float dotPixels;
out vec3 seen, tint;
out vec2 texel;
void main() {
  vec3 p = (place - sphere.xyz) / sphere.w;
  vec2 c = cos(turn), s = sin(turn);
  p.xy = vec2(c.x * p.x - s.x * p.y, s.x * p.x + c.x * p.y);
  seen = vec3(p.x, c.y * p.z + s.y * p.y, c.y * p.y - s.y * p.z); // right, up, away
  gl_Position = vec4(seen.xy * scale, 0.5 * seen.z, 1.0 + seen.z / 5.0);
  gl_PointSize = dotPixels;
  tint = color;
  texel = vec2(uv.x, 1.0 - uv.y);
}`;
const FRAGMENT = `#version 300 es
precision highp float;
uniform bool isCloud, isScanned, isTextured;
uniform sampler2D image;
in vec3 seen, tint;
in vec2 texel;
out vec4 result;
void main() {
  vec3 own = isTextured ? texture(image, texel).rgb : tint;
  bool isGap = isScanned && !gl_FrontFacing;
  if (isGap) own = vec3(0.95, 0.6, 0.2);
  gl_FragDepth = gl_FragCoord.z + (isGap ? 0.01 : 0.0); // a fold from simplifying is no gap
  vec3 normal = cross(dFdx(seen), dFdy(seen));
  float lit = isCloud ? 0.6 - 0.6 * seen.z : abs(dot(normalize(normal), vec3(0.3, -0.4, 0.87)));
  result = vec4(own * (0.6 + 0.45 * lit), 1.0);
}`;
const KEYS = {
  ArrowLeft: [-0.2, 0],
  ArrowRight: [0.2, 0],
  ArrowUp: [0, -0.2],
  ArrowDown: [0, 0.2],
  "+": [0, 0, 1.2],
  "=": [0, 0, 1.2],
  "-": [0, 0, 1 / 1.2],
};
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function boundingSphere(points) {
  const [low, high] = [Infinity, -Infinity].map((end) => [end, end, end]);
  points.forEach((value, at) => {
    low[at % 3] = Math.min(low[at % 3], value);
    high[at % 3] = Math.max(high[at % 3], value);
  });
  const centre = low.map((value, axis) => (value + high[axis]) / 2);
  let radius = 1e-6;
  for (let at = 0; at < points.length; at += 3) {
    radius = Math.max(radius, Math.hypot(...centre.map((c, axis) => points[at + axis] - c)));
  }
  return [...centre, radius];
}

export class Turntable {
  count = 0;

  constructor(canvas) {
    this.canvas = canvas;
    const fingers = new Map();
    const spread = ([a, b] = [...fingers.values()]) => Math.hypot(a.x - b.x, a.y - b.y) + 1;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      fingers.set(event.pointerId, event);
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => fingers.delete(event.pointerId);
    canvas.onpointermove = (event) => {
      const last = fingers.get(event.pointerId);
      if (!last) return;
      const before = fingers.size > 1 && spread();
      fingers.set(event.pointerId, event);
      if (before) this.move(0, 0, spread() / before);
      else this.move((event.x - last.x) / 100, (event.y - last.y) / 100);
    };
    canvas.onwheel = (event) => {
      event.preventDefault();
      this.move(0, 0, event.deltaY < 0 ? 1.1 : 1 / 1.1);
    };
    canvas.onkeydown = (event) => {
      if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      this.move(...KEYS[event.key]);
    };
    // Phones take the context away from a page in the background.
    canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
    canvas.addEventListener("webglcontextrestored", () => {
      this.gl = null;
      if (this.shape) this.show(this.shape);
    });
    new ResizeObserver(() => this.draw()).observe(canvas);
    this.clear();
  }

  clear() {
    Object.assign(this, { shape: null, count: 0, yaw: -0.5, pitch: 0.4, zoom: 1 });
    this.draw();
  }

  async show(shape) {
    this.shape = shape;
    const texture = shape.texture_jpeg && (await imageOf("jpeg", shape.texture_jpeg));
    if (this.shape !== shape) return;
    const gl = this.gl ?? this.start();
    const points = new Float32Array(bytesOf(shape.vertices_m).buffer);
    const tables = [
      [points, 3, gl.FLOAT],
      [shape.colors_rgb && bytesOf(shape.colors_rgb), 3, gl.UNSIGNED_BYTE],
      [shape.uv && bytesOf(shape.uv), 2, gl.FLOAT],
    ];
    tables.forEach(([table, columns, type], at) => {
      if (!table) return gl.disableVertexAttribArray(at);
      gl.bindBuffer(gl.ARRAY_BUFFER, this.buffers[at]);
      gl.bufferData(gl.ARRAY_BUFFER, table, gl.STATIC_DRAW);
      gl.vertexAttribPointer(at, columns, type, type !== gl.FLOAT, 0, 0);
      gl.enableVertexAttribArray(at);
    });
    gl.vertexAttrib3f(1, 0.55, 0.7, 0.86); // for a cloud without colours
    const corners = bytesOf(shape.triangles ?? "");
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, corners, gl.STATIC_DRAW);
    if (texture) gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGB, gl.RGB, gl.UNSIGNED_BYTE, texture);
    this.isCloud = shape.kind === "cloud";
    this.count = this.isCloud ? points.length / 3 : corners.length / 4;
    gl.uniform4fv(this.uniform("sphere"), boundingSphere(points));
    gl.uniform1i(this.uniform("isCloud"), this.isCloud);
    gl.uniform1i(this.uniform("isScanned"), shape.scanned);
    gl.uniform1i(this.uniform("isTextured"), Boolean(texture));
    this.draw();
  }

  start() {
    const gl = this.canvas.getContext("webgl2");
    if (!gl) throw new Error("this browser has no WebGL 2, which is needed to show a shape");
    const program = gl.createProgram();
    for (const [kind, source] of [[gl.VERTEX_SHADER, VERTEX], [gl.FRAGMENT_SHADER, FRAGMENT]]) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) {
      throw new Error(`this browser cannot draw the shape (${gl.getProgramInfoLog(program)})`);
    }
    gl.useProgram(program);
    gl.enable(gl.DEPTH_TEST);
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
    gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.LINEAR);
    this.buffers = [0, 1, 2].map(() => gl.createBuffer());
    this.uniform = (name) => gl.getUniformLocation(program, name);
    return (this.gl = gl);
  }

  move(yaw, pitch, zoom = 1) {
    this.yaw += yaw;
    this.pitch = clamp(this.pitch + pitch, -Math.PI / 2, Math.PI / 2);
    this.zoom = clamp(this.zoom * zoom, 0.5, 6);
    this.draw();
  }

  draw() {
    const { gl, canvas } = this;
    if (!gl || !canvas.clientWidth) return;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) =>
      Math.round(side * Math.min(devicePixelRatio, 2)),
    );
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    gl.viewport(0, 0, width, height);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    if (!this.count) return;
    const side = 0.9 * this.zoom * Math.min(width, height);
    gl.uniform2f(this.uniform("turn"), this.yaw, this.pitch);
    gl.uniform2f(this.uniform("scale"), side / width, side / height);
    gl.uniform1f(this.uniform("dotPixels"), clamp((0.6 * side) / Math.sqrt(this.count), 2, 8));
    if (this.isCloud) gl.drawArrays(gl.POINTS, 0, this.count);
    else gl.drawElements(gl.TRIANGLES, this.count, gl.UNSIGNED_INT, 0);
  }
}
