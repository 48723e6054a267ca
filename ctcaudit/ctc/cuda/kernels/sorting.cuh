// Lists a label's positions by id, so that the gradient can sum a class without atomics.
// A whole block calls it. Ranking by counting takes length^2 steps, fewer than the lattice has
// cells.

__device__ inline void sort_label(const Sample& sample, Occurrence* sorted) {
  const int* label = sample.label;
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
