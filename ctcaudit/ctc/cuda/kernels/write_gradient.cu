// Writes each row of the gradient: the softmax's term, less each class's share of all paths.
// A team reads its frame of the lattice once, in order, and keeps each label position's share in
// shared memory. Then each member adds up the positions of one class, and writes that cell.

typedef OUTPUT Output;

// The positions whose shares a team keeps. Later ones, in a very long label, are computed again.
constexpr int KEPT_SHARES = TEAM == THREADS ? 4096 : SHARES_PER_THREAD * TEAM;
// The pairs that a thread loads before it uses one.
constexpr int AT_ONCE = TEAM < WARP ? 2 : 4;

// One row of the gradient: weight * (softmax's term - share). A cell is rounded once, after the
// subtraction: for a confident frame the two nearly cancel, and 16 bits would leave only noise.
struct GradientRow {
  Output::Stored* cells;
  ScoreRow scores;
  bool adds_probs;
  Real weight;
  Row summary = {0, 0};

  __device__ GradientRow(const Job& job, const Sample& sample, int frame)
      : cells(reinterpret_cast<Output::Stored*>(job.gradient) +
              (sample.index * job.gradient_sample_stride + frame * job.gradient_frame_stride)),
        scores(job, sample, frame),
        adds_probs(job.kind == LOGITS || (job.kind == LOG_PROBS && job.add_probs)),
        weight(Real(sample.weight)) {
    const Output::Wide* upstream = reinterpret_cast<const Output::Wide*>(job.upstream);
    if (upstream) weight *= upstream[sample.index * job.upstream_stride];
  }

  // In this order: top may be too large to add the cost to.
  __device__ Real probability(Real score) const {
    return exponential(score - summary.top - summary.cost);
  }

  __device__ void fill(int member, Output::Wide value) const {
    const Output::Stored cell = Output::stored(value);
#pragma unroll 4
    for (int id = member; id < scores.classes; id += TEAM) cells[id] = cell;
  }

  __device__ void fill_with_probs(int member) const {
#pragma unroll 1
    for (Bunch bunch(member, scores.classes); bunch.left > 0; bunch.advance()) {
      Real values[BUNCH];
      Output::Stored terms[BUNCH];
      bunch.load(scores, 0, values);
#pragma unroll
      for (int k = 0; k < BUNCH; k++) terms[k] = Output::stored(weight * probability(values[k]));
      bunch.store(cells, terms);
    }
  }
};

// One frame of both walks. Backwards, the pairs are in mirror order.
template <class Number>
struct Crossing {
  const Pair<Number>*alpha, *beta;
  int length;

  __device__ Crossing(const Job& job, const Team& team, const Sample& sample)
      : alpha(job.lattice_at<Number>(team.slot, false, team.step)),
        beta(job.lattice_at<Number>(team.slot, true, team.step)),
        length(sample.length) {}

  // The probability of the paths through each state of pair i. The last pair has no label.
  __device__ Pair<Number> paths(int i) const {
    const Pair<Number> forward = alpha[i];
    const Number label = forward.label * beta[max(length - 1 - i, 0)].label;
    return {forward.blank * beta[length - i].blank, i < length ? label : Number::zero()};
  }
};

// The derivative by a probability leaves out the emission itself, so it need not be 0 at p = 0.
// The lattice then leaves it out too, and this puts it back for the sum over all paths.
template <class Number>
__device__ inline Pair<Number> with_emissions(const Job& job, const Sample& sample,
                                              const ScoreRow& scores, int i, Pair<Number> paths) {
  if constexpr (ONLY_LOG && Number::EXACT) {
    if (job.kind == PROBS) {
      paths.blank.value += log(scores[job.blank]);
      if (i < sample.length) paths.label.value += log(scores[sample.label[i]]);
    }
  }
  return paths;
}

// `in_sample` is false for a team past the last frame, which only joins in the shuffles.
template <class Number>
__device__ inline void write_row(const Job& job, const Team& team, const Sample& sample,
                                 const GradientRow& row, bool in_sample) {
  // The teams of a warp start in different banks.
  __shared__ float all_shares[THREADS / TEAM][Number::EXACT ? 1 : KEPT_SHARES + TEAM % WARP];
  float* shares = all_shares[threadIdx.x / TEAM];
  const auto is_kept = [](int i) { return !Number::EXACT && (TEAM < THREADS || i < KEPT_SHARES); };
  const Crossing<Number> crossing(job, team, sample);
  const int pairs = in_sample ? sample.length + 1 : 0;

  // Shares are in a unit near the probability of all paths. Log's values can be so large that their
  // rounding exceeds exp's range, so it takes the unit from the frame itself.
  typename Number::Scale unit;
  if constexpr (Number::EXACT) {
    unit = -double(infinity());
#pragma unroll 1
    for (int i = team.member; i < pairs; i += TEAM) {
      const Pair<Log> paths = with_emissions(job, sample, row.scores, i, crossing.paths(i));
      unit = larger(unit, larger(paths.blank.value, paths.label.value));
    }
    unit = across<TEAM>(unit, Largest());
  } else {
    unit = int(job.table(TOTAL_EXPONENTS)[sample.index]);
  }

  // The total is the same at every frame, but each frame adds it up anew: dividing by that cancels
  // the rounding that alpha and beta gather over a long sample.
  constexpr int ROUND = Number::EXACT ? 1 : AT_ONCE;
  Real total = 0, blanks = 0;
#pragma unroll 1
  for (int first = team.member; first < pairs; first += ROUND * TEAM) {
    Pair<Number> paths[ROUND];
#pragma unroll
    for (int k = 0; k < ROUND; k++) paths[k] = crossing.paths(min(first + k * TEAM, pairs - 1));
#pragma unroll
    for (int k = 0; k < ROUND; k++) {
      const int i = first + k * TEAM;
      const Pair<Number> whole = with_emissions(job, sample, row.scores, i, paths[k]);
      const Real blank = paths[k].blank.in_units_of(unit), label = whole.label.in_units_of(unit);
      const Real both = whole.blank.in_units_of(unit) + label;
      blanks += i < pairs ? blank : 0, total += i < pairs ? both : 0;
      if (i < pairs && is_kept(i)) shares[i] = float(label);
    }
  }
  total = across<TEAM>(total, Sum());
  blanks = across<TEAM>(blanks, Sum());

  sync_team();  // other threads now read the shares, and write some of the cells again
  if (!in_sample) return;

  const Real factor = 1 / total;
  const Run* runs = job.runs_at(team.slot);
  const int* positions = job.positions_at(team.slot);
#pragma unroll 1
  for (int column = team.member; column < job.columns_of(sample); column += TEAM) {
    const Run run = runs[column];
    if (run.id < 0) continue;
    const Real score = row.adds_probs ? row.scores[run.id] : 0;
    Real share = run.id == job.blank ? blanks : 0;
#pragma unroll 1
    for (int first = run.start; first < run.stop; first += ROUND) {
      Real parts[ROUND];
#pragma unroll
      for (int k = 0; k < ROUND; k++) {
        const int i = positions[min(first + k, run.stop - 1)];
        parts[k] = is_kept(i) ? shares[i] : crossing.paths(i).label.in_units_of(unit);
      }
#pragma unroll
      for (int k = 0; k < ROUND; k++) share += first + k < run.stop ? parts[k] : 0;
    }
    const Real term = row.adds_probs ? row.probability(score) : 0;
    row.cells[run.id] = Output::stored(row.weight * (term - factor * share));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
write_gradient(const Job job) {
  const Team team(job);
  if (team.slot >= job.count) return;
  const Sample sample = job.sample(team.slot);
  const double loss = job.loss(sample);
  const bool in_log = job.needs_log(sample);
  const int frame = job.first_frame + team.step;
  const bool in_span = team.step < job.span, in_sample = in_span && frame < sample.frames;
  GradientRow row(job, sample, frame);
  if (in_sample && job.kind == LOGITS) row.summary = job.rows[job.row_index(team.slot, team.step)];

  const bool infinite = job.is_infinite(loss), finite = !infinite && loss > -infinity();
  if (in_span && !(in_sample && finite))
    row.fill(team.member, in_sample && !(infinite && job.zero_infinity) ? not_a_number() : 0);
  if (!finite || job.first_frame + team.first_step_of_warp() >= sample.frames) return;

  if (in_sample && !job.column_per_class()) {  // or else write_row covers every class
    if (row.adds_probs) row.fill_with_probs(team.member);
    else row.fill(team.member, 0);
  }
  if (in_log) write_row<Log>(job, team, sample, row, in_sample);
  else if constexpr (!ONLY_LOG) write_row<Scaled>(job, team, sample, row, in_sample);
}
