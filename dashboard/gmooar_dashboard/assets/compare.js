// The Compare page's replay: several runs on the same axes, each at the same step.
(() => {
  const TICKS = 80;

  // Returns the fractional index of a step among a run's snapshots.
  const positionAt = (snapshots, step) => {
    const next = snapshots.findIndex((snapshot) => snapshot.step > step);
    if (next < 0) return snapshots.length - 1;
    return next - (snapshots[next].step - step) / (snapshots[next].step - snapshots[next - 1].step);
  };

  // Starts or updates the replay, from the data of pages/compare/replay.py.
  gmooar.replay = ({ runs, colours, figure, view, truth }) =>
    gmooar.whenPresent("compare-player", (node) => {
      const steps = Math.max(...runs.map((snapshots) => snapshots.at(-1).step));
      const settled = gmooar.computeExtent([...runs.flatMap(gmooar.dropWarmUp).flatMap((snapshot) => snapshot[view]), ...(truth ?? [])]);
      const extents = runs.map((snapshots) => gmooar.computeExtents(snapshots, view, settled));
      const draw = (position, moving) => {
        const step = (steps * position) / TICKS;
        const frames = runs.map((snapshots, i) => gmooar.interpolateFrame(snapshots, extents[i], positionAt(snapshots, step), view, truth));
        const extent = gmooar.computeExtent(frames.flatMap((frame) => [0, 1].map((end) => frame.extent.map((ends) => ends[end]))));
        frames.forEach(({ layers }, index) =>
          gmooar.whenPresent(`compare-replay-${index}`, (box) => {
            box.style.setProperty("--front", colours[index]);
            gmooar.getPlot(box).show(figure, (copy) => gmooar.fillFront(copy, layers, extent), moving);
          }),
        );
        return step;
      };
      // The clock stays where it is while more runs finish.
      node.clock ??= Object.assign(new gmooar.Clock(node, draw), { playing: false });
      node.clock.draw = draw;
      node.clock.extend(TICKS, false);
    });
})();
