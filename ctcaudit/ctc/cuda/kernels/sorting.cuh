// Lists a label's positions by id, so that the gradient can sum a class without atomics.
// A whole block calls it. Ranking by counting takes length^2 steps, fewer than the lattice has
// cells.

__device__ inline void sort_label(const Job& job, const Sample& sample, int slot) {
  Run* runs = job.runs_at(slot);
  int* positions = job.positions_at(slot);
  const bool per_class = job.column_per_class();
  for (int column = threadIdx.x; column < job.columns_of(sample); column += blockDim.x)
    runs[column] = {per_class ? column : column == sample.length ? job.blank : -1, 0, 0};
  __syncthreads();  // another thread may fill in the same column

  const int* label = sample.label;
  for (int position = threadIdx.x; position < sample.length; position += blockDim.x) {
    const int id = label[position];
    int smaller = 0, equal = 0, earlier = 0;
#pragma unroll 8
    for (int other = 0; other < sample.length; other++) {
      if (other == position) earlier = equal;
      smaller += label[other] < id;
      equal += label[other] == id;
    }
    positions[smaller + earlier] = position;
    if (earlier == 0) runs[job.column(position, id)] = {id, smaller, smaller + equal};
  }
}
