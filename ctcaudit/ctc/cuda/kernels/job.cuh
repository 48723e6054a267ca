// The one argument of every kernel. cuda/programs.py mirrors Job field for field.

enum Kind { LOGITS, LOG_PROBS, PROBS };

// The batch's tables: a column of 8-byte words each, with a word per sample, and then its labels.
enum Column {
  LOSSES,
  UNUSUAL,          // its first word: whether reduce_losses saw a negative, NaN or huge loss
  NEEDS_FLOAT64,    // whether Log must repeat Scaled's work
  TOTAL_EXPONENTS,  // of the probability of all paths, in Scaled
  WEIGHTS,
  FRAMES,
  LENGTHS,  // -1 for a label that has too few frames
  LABEL_STARTS,
  MEMBERS,  // the samples in the order of their groups
  LABELS
};

struct Sample {
  i64 index;  // its place in the batch
  const int* label;
  double weight;
  int frames;
  int length;    // of the label; 0 if it is infeasible, when the rows are only searched for NaN
  int feasible;
};

// A row's emissions are exp(score - top). The loss is the sum of the costs, less the logarithm of
// the lattice's total.
struct alignas(2 * sizeof(Real)) Row {
  Real top;
  Real cost;
};

// Where a column's class occurs in the label: at positions[start] to positions[stop - 1]. The id is
// -1 if an earlier column has the same class.
struct alignas(16) Run {
  int id;
  int start, stop;
};

// A group of samples and a window of frames. Shapes are in brackets; a sample's first index there
// is its slot in the group.
struct Job {
  const char* scores;
  i64 sample_stride, frame_stride, class_stride;  // in elements, as are the other strides
  char* gradient;                                 // its classes are adjacent
  i64 gradient_sample_stride, gradient_frame_stride;
  const char* upstream;  // what multiplies each sample's gradient, in the loss's type; null for 1
  i64 upstream_stride;
  char* reduced;        // the trainer's loss: one number, or one per sample
  double largest_loss;  // a loss above this counts as infinite

  i64* tables;

  Row* rows;          // [count][window]
  Scaled* emissions;  // [count][window][columns], between SPARE_ROWS on either side
  char* lattice;      // Pairs: [count][direction][window][pairs]; null keeps nothing
  char* edges;        // Numbers: [direction][count][tile parity][window]; unused with one tile
  Run* runs;          // [count][columns]
  int* positions;     // [count][pairs]: the label's positions, sorted by id

  // Where a group of one long sample resumes and leaves off, each [pairs] Pairs or null.
  const char* alpha_in;
  char* alpha_out;
  const char* beta_in;
  char* beta_out;

  int samples;       // in the batch
  int first_member;  // the group's place in the MEMBERS column
  int count;         // in the group
  int classes;
  int blank;
  int kind;
  int pairs;  // at least the group's longest label plus 1
  int first_frame;
  int window;
  int span;          // the frames of each sample that a row kernel covers
  int adds_to_loss;  // 0 when a window is walked a second time
  int zero_infinity;
  int add_probs;
  int per_sample;  // whether `reduced` holds each sample's loss

  template <class T = i64>
  __device__ T* table(Column column) const {
    return reinterpret_cast<T*>(tables + i64(column) * samples);
  }

  __device__ Sample sample_at(i64 n) const {
    const int* label = table<int>(LABELS) + table(LABEL_STARTS)[n];
    const int length = int(table(LENGTHS)[n]);
    const int frames = int(table(FRAMES)[n]);
    return {n, label, table<double>(WEIGHTS)[n], frames, max(length, 0), length >= 0};
  }

  // A group of all the samples has them in their own order, which saves each row a load.
  __device__ Sample sample(int slot) const {
    return sample_at(count == samples ? slot : table(MEMBERS)[first_member + slot]);
  }

  __device__ double& loss(const Sample& sample) const {
    return table<double>(LOSSES)[sample.index];
  }

  __device__ bool is_infinite(double loss) const {
    return loss > largest_loss || loss == infinity();
  }

  // Log's walk is always queued behind Scaled's, and leaves at once where this is false.
  __device__ bool needs_log(const Sample& sample) const {
    return ONLY_LOG || table(NEEDS_FLOAT64)[sample.index];
  }

  __device__ i64 row_index(int slot, int step) const { return i64(slot) * window + step; }
  __device__ Run* runs_at(int slot) const { return runs + i64(slot) * columns(); }
  __device__ int* positions_at(int slot) const { return positions + i64(slot) * pairs; }

  __device__ Scaled* emissions_at(int slot, int step) const {
    return emissions + (SPARE_ROWS + row_index(slot, step)) * columns();
  }

  template <class Number>
  __device__ Pair<Number>* lattice_at(int slot, bool backward, int step) const {
    const i64 row = (2 * i64(slot) + backward) * window + step;
    return reinterpret_cast<Pair<Number>*>(lattice) + row * pairs;
  }

  // Emissions and runs have a column per class or per label position, whichever are fewer. For this
  // purpose the blank's position is the label's length.
  __device__ int columns() const { return min(pairs, classes); }
  __device__ bool column_per_class() const { return classes <= pairs; }
  __device__ int column(int position, int id) const { return column_per_class() ? id : position; }
  __device__ int columns_of(const Sample& sample) const {
    return column_per_class() ? classes : sample.length + 1;
  }
};
