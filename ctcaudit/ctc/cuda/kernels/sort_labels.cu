// Lists each label's positions by id, so that the gradient can sum a class without atomics.
// A block per sample. Ranking by counting takes length^2 steps, fewer than the lattice has cells.

extern "C" __global__ void __launch_bounds__(THREADS) sort_labels(const Job job) {
  const Sample sample = job.sample(blockIdx.x);
  const int* label = sample.label;
  Occurrence* sorted = job.occurrences + i64(blockIdx.x) * job.pairs;
  for (int position = threadIdx.x; position < sample.length; position += blockDim.x) {
    const int id = label[position];
    int smaller = 0, earlier = 0, later = 0;
    for (int other = 0; other < sample.length; other++) {
      smaller += label[other] < id;
      earlier += label[other] == id && other < position;
      later += label[other] == id && other > position;
    }
    sorted[smaller + earlier] = {position, id, earlier, later};
  }
}
