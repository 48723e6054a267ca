// The one argument of every kernel. cuda/programs.py mirrors Sample and Job field for field.

enum Kind { LOGITS, LOG_PROBS, PROBS };

struct Sample {
  i64 index;        // its place in the scores and the gradient
  i64 label_start;  // its place in Job::labels
  double weight;
  int frames;
  int length;    // of the label; 0 if it is infeasible, when the rows are only searched for NaN
  int feasible;
};

// A row's emissions are exp(score - top). The loss is the sum of the costs, less the logarithm of
// the lattice's total.
struct Row {
  double top;
  double cost;
};

// One label position, in a list sorted by id.
struct alignas(16) Occurrence {
  int position;
  int id;
  int earlier;  // how many entries before this one have the same id
  int later;
};

// A group of samples and a window of frames. Shapes are in brackets; a sample's first index there
// is its slot in the group.
struct Job {
  const char* scores;
  i64 sample_stride, frame_stride, class_stride;  // in bytes
  char* gradient;                                 // its classes are adjacent
  i64 gradient_sample_stride, gradient_frame_stride;
  const char* upstream;  // what multiplies each sample's gradient, in the loss's type; null for 1
  i64 upstream_stride;
  char* reduced;        // the trainer's loss: one number, or one per sample
  double largest_loss;  // a loss above this counts as infinite

  const int* labels;
  const Sample* samples;  // [count]
  double* losses;         // [count]
  int* doubts;            // [count] whether Log must repeat Scaled's work; null if Log does it all

  Row* rows;                // [count][window]
  Number* emissions;        // [count][window][columns], with SPARE_ROWS before and after
  Number* lattice;          // [count][direction][window][blank or label][pairs]; null keeps nothing
  Number* edges;            // [direction][count][tile parity][window]; null with a single tile
  Occurrence* occurrences;  // [count][pairs]

  // Where a group of one long sample resumes and leaves off, each [blank or label][pairs] or null.
  const Number* alpha_in;
  Number* alpha_out;
  const Number* beta_in;
  Number* beta_out;

  int count;
  int classes;
  int blank;
  int kind;
  int pairs;    // the group's longest label, plus 1
  int columns;  // the smaller of pairs and classes
  int first_frame;
  int window;
  int span;          // the frames of each sample that a row kernel covers
  int adds_to_loss;  // 0 when a window is walked a second time
  int zero_infinity;
  int add_probs;
  int per_sample;  // whether `reduced` holds each sample's loss

  __device__ bool is_infinite(double loss) const {
    return loss > largest_loss || loss == infinity();
  }

  // Log's kernels are always queued behind Scaled's, and leave at once where this is false.
  __device__ bool needs_log(int slot) const { return !doubts || doubts[slot]; }

  __device__ i64 row_index(int slot, int step) const { return i64(slot) * window + step; }

  __device__ Number* emissions_at(int slot, int step) const {
    return emissions + row_index(slot, step) * columns;
  }

  __device__ Number* lattice_at(int slot, bool backward, int step) const {
    return lattice + ((2 * i64(slot) + backward) * window + step) * 2 * pairs;
  }

  // Emissions have a column per class or per label position, whichever are fewer. For this purpose
  // the blank's position is the label's length.
  __device__ bool column_per_class() const { return columns == classes; }
  __device__ int column(int position, int id) const { return column_per_class() ? id : position; }
};
