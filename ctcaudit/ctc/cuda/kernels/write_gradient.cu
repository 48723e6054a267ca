// Writes each row of the gradient. The team fills the row with the softmax's term, or with 0. Then
// its first warp subtracts, class by class, the share of all paths that emit the class there.

typedef Score::Slope Slope;

// One frame of both walks. Backwards, the states are in mirror order.
struct Crossing {
  const Number *alpha, *beta, *emissions;
  int length, pairs;

  __device__ Crossing(const Job& job, const Team& team, const Sample& sample)
      : alpha(job.lattice_at(team.slot, false, team.step)),
        beta(job.lattice_at(team.slot, true, team.step)),
        emissions(job.emissions_at(team.slot, team.step)),
        length(sample.length),
        pairs(job.pairs) {}

  // The probability of the paths through a state, without this frame's emission.
  __device__ Number through_blank(int i) const { return alpha[i] * beta[length - i]; }
  __device__ Number through_label(int i) const {
    return alpha[pairs + i] * beta[pairs + length - 1 - i];
  }
};

// The probability of all paths, as sum * unit. It is the same at every frame, but each frame adds
// it up anew: dividing by that cancels the rounding that alpha and beta gather over a long sample.
struct Total {
  Number::Scale unit = Number::LOWEST_SCALE;
  Real sum = 0;
  Real blanks = 0;  // the blank's derivative, in the same unit

  __device__ void raise_unit(Number::Scale candidate) {
    const Number::Scale raised = larger(unit, candidate);
    const Real factor = Number::ratio(unit, raised);
    sum *= factor, blanks *= factor, unit = raised;
  }
};

__device__ inline Total add_up(const Job& job, const Crossing& crossing, const int* label) {
  const Number blank_emission = crossing.emissions[job.column(crossing.length, job.blank)];
  Total total;
  for (int i = lane(); i <= crossing.length; i += WARP) {
    const Number blank_paths = crossing.through_blank(i) * blank_emission;
    Number label_paths = Number::zero();
    if (i < crossing.length)
      label_paths = crossing.through_label(i) * crossing.emissions[job.column(i, label[i])];
    total.raise_unit(larger(blank_paths.scale(), label_paths.scale()));
    const Real blank_share = blank_paths.in_units_of(total.unit);
    total.blanks += blank_share;
    total.sum += blank_share + label_paths.in_units_of(total.unit);
  }
  total.raise_unit(across_warp(total.unit, Largest()));
  if (Number::EXACT && job.kind == PROBS) {
    total.blanks = 0;
    for (int i = lane(); i <= crossing.length; i += WARP)
      total.blanks += crossing.through_blank(i).in_units_of(total.unit);
  }
  total.sum = across_warp(total.sum, Sum());
  total.blanks = across_warp(total.blanks, Sum());
  return total;
}

// Each lane gets the sum of its value and those of the `earlier` lanes before it.
__device__ inline Real sum_run(Real value, int earlier) {
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const Real before = __shfl_up_sync(ALL_LANES, value, distance);
    if (distance <= min(earlier, lane())) value += before;
  }
  return value;
}

// The derivative by a probability leaves out the emission itself, so it need not be 0 at p = 0.
__device__ inline void subtract_paths(const Job& job, const Team& team, const Sample& sample,
                                      Slope* cells) {
  const Crossing crossing(job, team, sample);
  const Total total = add_up(job, crossing, job.labels + sample.label_start);
  const Real factor = Real(sample.weight) / total.sum;
  if (lane() == 0) cells[job.blank] -= factor * total.blanks;

  const Occurrence* sorted = job.occurrences + i64(team.slot) * job.pairs;
  Real carried = 0;  // from the last lane of the round before, whose class may go on
  for (int first = 0; first < sample.length; first += WARP) {
    const bool present = first + lane() < sample.length;
    Occurrence mine = {};
    Real share = 0;
    if (present) {
      mine = sorted[first + lane()];
      Number paths = crossing.through_label(mine.position);
      if (job.kind != PROBS) paths = paths * crossing.emissions[job.column(mine.position, mine.id)];
      share = paths.in_units_of(total.unit);
    }
    share = sum_run(share, mine.earlier);
    if (mine.earlier > lane()) share += carried;
    if (present && mine.later == 0) cells[mine.id] -= factor * share;
    carried = from_lane(share, WARP - 1);
  }
}

__device__ inline void fill(Slope* cells, int classes, int member, Slope value) {
  for (int id = member; id < classes; id += TEAM) cells[id] = value;
}

// weight * exp(score - top - cost), in that order: top may be too large to add the cost to.
__device__ inline void fill_with_probs(Slope* cells, const ScoreRow& scores, int member, Row row,
                                       Real weight) {
  const Real top = Real(row.top), cost = Real(row.cost);
  for (int first = member; first < scores.classes; first += BUNCH * TEAM) {
    Real bunch[BUNCH];
    scores.read(first, 0, bunch);
#pragma unroll
    for (int k = 0; k < BUNCH; k++) {
      const Slope cell = Slope(weight * exponential(bunch[k] - top - cost));
      if (scores.classes - first > k * TEAM) (cells + first)[k * TEAM] = cell;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
write_gradient(const Job job) {
  const Team team(job);
  if (team.slot >= job.count) return;
  const Sample sample = job.samples[team.slot];
  const double loss = job.losses[team.slot];
  const int frame = job.first_frame + team.step;
  Slope* cells = reinterpret_cast<Slope*>(job.gradient + sample.index * job.gradient_sample_stride +
                                          frame * job.gradient_frame_stride);

  if (frame >= sample.frames || (job.zero_infinity && loss == infinity()))
    return fill(cells, job.classes, team.member, 0);
  if (!(fabs(loss) < infinity())) return fill(cells, job.classes, team.member, not_a_number());

  if (job.kind == LOGITS || (job.kind == LOG_PROBS && job.add_probs)) {
    Row row = {0, 0};
    if (job.kind == LOGITS) row = job.rows[job.row_index(team.slot, team.step)];
    fill_with_probs(cells, ScoreRow(job, sample, frame), team.member, row, Real(sample.weight));
  } else {
    fill(cells, job.classes, team.member, 0);
  }
  sync_team();  // a cell is about to be changed by another thread than the one that filled it
  if (team.member < WARP) subtract_paths(job, team, sample, cells);
}
