// The command allocates through oneTBB. glibc scatters the nodes of a large graph over the heap,
// which makes compiling it a third slower. The library leaves this choice to its program.
#include <oneapi/tbb/scalable_allocator.h>

#include <algorithm>
#include <new>

// The standard library's other forms call these, but for the aligned ones, which keep to libc.
void* operator new(std::size_t bytes) {
  // A block of 8 bytes or less would be aligned only to 8.
  void* block = scalable_malloc(std::max<std::size_t>(bytes, __STDCPP_DEFAULT_NEW_ALIGNMENT__));
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept { scalable_free(block); }

void operator delete(void* block, std::size_t /*bytes*/) noexcept { scalable_free(block); }
