// Writes each row of the gradient. The team fills the row with the softmax's term, or with 0. Then
// its first warp writes the label's classes again, less the share of all paths that emit them.

typedef OUTPUT Output;

// One row of the gradient: weight * (softmax's term - share). A cell is rounded once, after the
// subtraction: for a confident frame the two nearly cancel, and 16 bits would leave only noise.
struct GradientRow {
  Output::Stored* cells;
  ScoreRow scores;
  bool adds_probs;
  Real weight, top = 0, cost = 0;

  __device__ GradientRow(const Job& job, const Sample& sample, int frame)
      : cells(reinterpret_cast<Output::Stored*>(job.gradient) +
              sample.index * job.gradient_sample_stride + frame * job.gradient_frame_stride),
        scores(job, sample, frame),
        adds_probs(job.kind == LOGITS || (job.kind == LOG_PROBS && job.add_probs)),
        weight(Real(sample.weight)) {
    const Output::Wide* upstream = reinterpret_cast<const Output::Wide*>(job.upstream);
    if (upstream) weight *= upstream[sample.index * job.upstream_stride];
  }

  // In this order: top may be too large to add the cost to.
  __device__ Real probability(Real score) const { return exponential(score - top - cost); }

  __device__ void fill(int member, Output::Wide value) const {
    const Output::Stored cell = Output::stored(value);
    for (int id = member; id < scores.classes; id += TEAM) cells[id] = cell;
  }

  __device__ void fill_with_probs(int member) const {
    for (int first = member; first < scores.classes; first += BUNCH * TEAM) {
      Real bunch[BUNCH];
      scores.read(first, 0, bunch);
#pragma unroll
      for (int k = 0; k < BUNCH; k++) {
        const Output::Stored cell = Output::stored(weight * probability(bunch[k]));
        if (scores.classes - first > k * TEAM) (cells + first)[k * TEAM] = cell;
      }
    }
  }

  __device__ void write(int id, Real share) const {
    cells[id] = Output::stored(weight * ((adds_probs ? probability(scores[id]) : 0) - share));
  }
};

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
                                      const GradientRow& row) {
  const Crossing crossing(job, team, sample);
  const Total total = add_up(job, crossing, sample.label);
  const Real factor = 1 / total.sum;
  if (lane() == 0) row.write(job.blank, factor * total.blanks);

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
    if (present && mine.later == 0) row.write(mine.id, factor * share);
    carried = from_lane(share, WARP - 1);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
write_gradient(const Job job) {
  const Team team(job);
  if (team.slot >= job.count) return;
  const Sample sample = job.sample(team.slot);
  if (job.needs_log(sample) != Number::EXACT) return;
  const double loss = job.loss(sample);
  const int frame = job.first_frame + team.step;
  GradientRow row(job, sample, frame);

  if (frame >= sample.frames || (job.zero_infinity && job.is_infinite(loss)))
    return row.fill(team.member, 0);
  if (job.is_infinite(loss) || !(loss > -infinity())) return row.fill(team.member, not_a_number());

  if (job.kind == LOGITS) {
    const Row summary = job.rows[job.row_index(team.slot, team.step)];
    row.top = Real(summary.top), row.cost = Real(summary.cost);
  }
  if (row.adds_probs) row.fill_with_probs(team.member);
  else row.fill(team.member, 0);
  sync_team();  // a cell is about to be written by another thread than the one that filled it
  if (team.member < WARP) subtract_paths(job, team, sample, row);
}
