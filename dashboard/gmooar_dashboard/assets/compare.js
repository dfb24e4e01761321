// The Compare page's replay: several runs on the same axes, each at the same step.
(() => {
  const TICKS = 80;

  const positionAt = (snapshots, step) => {
    const next = snapshots.findIndex((snapshot) => snapshot.step > step);
    if (next < 0) return snapshots.length - 1;
    return next - (snapshots[next].step - step) / (snapshots[next].step - snapshots[next - 1].step);
  };

  gmooar.replay = ({ runs, figure, view, truth }) =>
    gmooar.whenPresent("compare-player", (node) => {
      const steps = Math.max(...runs.map((snapshots) => snapshots.at(-1).step));
      const extent = gmooar.extent([...runs.flatMap(gmooar.settled).flatMap((snapshot) => snapshot[view]), ...(truth ?? [])]);
      node.clock = new gmooar.Clock(node, (position, moving) => {
        const step = (steps * position) / TICKS;
        runs.forEach((snapshots, index) => {
          const { layers } = gmooar.frame(snapshots, positionAt(snapshots, step), view, truth);
          const box = document.getElementById(`compare-replay-${index}`);
          if (box) (box.plot ??= new gmooar.Plot(box)).show(figure, (copy) => gmooar.fillFront(copy, layers, extent), moving);
        });
        return step;
      });
      node.clock.playing = false;
      node.clock.extend(TICKS, false);
    });

  gmooar.saveSvg = (id) => Plotly.downloadImage(document.getElementById(id), { format: "svg", filename: `gmooar-${id}` });
})();
