#include "backends/cpu/lapack.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "backends/matrix_call.h"
#include "backends/package_folders.h"
#include "backends/shared_library.h"
#include "base/bytes.h"
#include "base/mutex.h"
#include "base/parallel.h"
#include "base/process.h"

namespace turnout::cpu {
namespace {

/// OpenBLAS reads its settings from the environment as it loads. The user's own are kept.
class DefaultSetting {
 public:
  DefaultSetting(const char* name, const char* value)
      : name_(value && !std::getenv(name) ? name : nullptr) {
    if (name_) setenv(name_, value, 0);
  }
  DefaultSetting(const DefaultSetting&) = delete;
  DefaultSetting& operator=(const DefaultSetting&) = delete;
  ~DefaultSetting() {
    if (name_) unsetenv(name_);
  }

 private:
  const char* name_;
};

/// OpenBLAS goes by model numbers, and takes a processor newer than itself for an old one.
const char* core_type() {
#ifdef __x86_64__
  const bool has_avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  if (has_avx512) return "SkylakeX";
  return __builtin_cpu_supports("avx2") ? "Haswell" : nullptr;
#else
  return nullptr;
#endif
}

struct OpenBlas {
  SharedLibrary library;
  /// Of its public functions.
  std::string prefix;

  /// pip's, which the Python package depends on, or else the system's.
  static OpenBlas open() {
    for (const std::filesystem::path& folder : package_folders()) {
      const auto file = folder / "scipy_openblas32" / "lib" / "libscipy_openblas.so";
      if (is_present(file)) return {SharedLibrary(file.c_str()), "scipy_"};
    }
    return {SharedLibrary("libopenblas.so.0"), ""};
  }

  SharedLibrary::Function operator[](const std::string& name) const {
    return library[(prefix + name).c_str()];
  }
};

/// Follows `process_generation` through the forks that OpenBLAS has prepared for. It misses one
/// that was waiting while it loaded, and in that child would wait for threads that are gone.
constinit std::atomic<uint32_t> known_generation = 0;

const OpenBlas& openblas() {
  static const OpenBlas library = with_context("linear algebra needs OpenBLAS", [] {
    const DefaultSetting core("OPENBLAS_CORETYPE", core_type());
    // Its idle threads would spin for 2^28 cycles, on the cores that the next kernel needs.
    const DefaultSetting patience("OPENBLAS_THREAD_TIMEOUT", "19");
    OpenBlas opened = OpenBlas::open();
    // Before a fork it ends its threads, even in the middle of a call.
    prepare_forks_first();
    known_generation = process_generation();
    pthread_atfork(nullptr, nullptr, [] { ++known_generation; });
    return opened;
  });
  return library;
}

/// OpenBLAS has one count of threads for the whole process, which others in it may have chosen.
class BorrowedThreads {
 public:
  explicit BorrowedThreads(int count) {
    change(known_generation == process_generation() ? count : 1);
  }
  BorrowedThreads(const BorrowedThreads&) = delete;
  BorrowedThreads& operator=(const BorrowedThreads&) = delete;
  ~BorrowedThreads() { change(before_); }

 private:
  static int current() {
    static int (*const get)() = openblas()["openblas_get_num_threads"];
    return get();
  }
  static void change(int count) {
    static void (*const set)(int) = openblas()["openblas_set_num_threads"];
    set(count);
  }

  static inline Mutex mutex;
  std::scoped_lock<Mutex> lock_{mutex};
  int before_ = current();
};

/// A Fortran routine, which takes every argument by address, and then the length of each string.
class Fortran {
 public:
  explicit Fortran(const std::string& name) : address_(openblas()[name].address) {}

  template <typename... Arguments>
  void operator()(Arguments... arguments) const {
    call(address_of(arguments)..., std::size_t{1}, std::size_t{1}, std::size_t{1}, std::size_t{1});
  }

 private:
  template <typename T>
  static const void* address_of(const T& argument) {
    if constexpr (std::is_pointer_v<T>) {
      return argument;
    } else {
      static_assert(!std::is_same_v<T, int64_t>, "LAPACK's integers have 32 bits");
      return &argument;
    }
  }

  template <typename... Words>
  void call(Words... words) const {
    reinterpret_cast<void (*)(Words...)>(address_)(words...);
  }

  void* address_;
};

/// Uninitialized memory that serves one matrix after another.
template <typename T>
class Scratch {
 public:
  T* operator()(int64_t count) {
    const int64_t bytes = std::max<int64_t>(count, 1) * int64_t{sizeof(T)};
    if (static_cast<int64_t>(bytes_.size()) < bytes) bytes_ = Bytes::allocate(bytes);
    return reinterpret_cast<T*>(bytes_.data());
  }

 private:
  Bytes bytes_;
};

/// One thread's share of a call.
template <typename T>
class Solver {
 public:
  explicit Solver(const MatrixCall& call)
      : c_(call), m_(call.rows), n_(call.columns), k_(call.least()), lead_(std::max(m_, 1)) {}

  void run(int64_t member) {
    constexpr std::array routines = {&Solver::cholesky,
                                     &Solver::lu,
                                     &Solver::qr,
                                     &Solver::eigh,
                                     &Solver::eig,
                                     &Solver::svd,
                                     &Solver::triangular_solve};
    member_ = member;
    (this->*routines[static_cast<int>(c_.routine)])();
  }

 private:
  using Real = MatrixElement<T>::Real;
  using Complex = std::complex<Real>;
  static constexpr bool is_complex = MatrixElement<T>::is_complex;

  static Fortran find(const char* name) {
    return Fortran(fmt::format("{}{}_", "sdcz"[MatrixElement<T>::letter], name));
  }

  template <typename Element = T>
  Element* buffer(int index, int64_t rows = 1, int64_t columns = 1) const {
    return c_.at<Element>(index, member_, rows * columns);
  }

  /// The routines overwrite their operand.
  T* copied_to(T* destination, int operand = 0) const {
    if (k_ > 0) std::memcpy(destination, buffer(operand, m_, n_), c_.elements() * sizeof(T));
    return destination;
  }

  void fill_identity(T* matrix, int columns) const {
    std::fill_n(matrix, int64_t{m_} * columns, T{});
    for (int64_t i = 0; i < columns; ++i) matrix[i * (m_ + 1)] = 1;
  }

  static int to_length(double length) {
    if (length > INT32_MAX)
      fail(ErrorCode::unsupported, "the matrix needs more working memory than LAPACK can address");
    return static_cast<int>(length);
  }

  /// Asks `routine` how much working memory it wants, once for each `stage`, and then runs it.
  template <typename Routine>
  void with_work(int stage, const Routine& routine) {
    int& length = lengths_.at(stage);
    if (length == 0) {
      T wanted{};
      routine(&wanted, -1);
      length = to_length((std::real(wanted) * (1 + 1e-6)) + 1);  // an f32 may have rounded it down
    }
    routine(work_(length), length);
  }

  /// The lower triangle by rows is the upper one by columns.
  void cholesky() {
    static const Fortran potrf = find("potrf");
    potrf('U', n_, copied_to(buffer(1, n_, n_)), lead_, buffer<int>(2));
  }

  void lu() {
    static const Fortran getrf = find("getrf");
    int* pivots = integers_(k_);
    getrf(m_, n_, copied_to(buffer(1, m_, n_)), lead_, pivots, &ignored_);
    c_.unfold_pivots(pivots, buffer<int>(2, m_), buffer<int>(3, m_), buffer<int>(4));
  }

  void qr() {
    static const Fortran geqrf = find("geqrf");
    static const Fortran geqp3 = find("geqp3");
    static const Fortran orgqr = find(is_complex ? "ungqr" : "orgqr");
    T* a = copied_to(buffer(1, m_, n_));
    T* q = buffer(2, m_, c_.basis());
    T* scales = copy_(k_);
    if (c_.pivoted) {
      int* order = buffer<int>(3, n_);
      for (int i = 0; i < n_; ++i) order[i] = k_ == 0 ? i + 1 : 0;
      const auto factor = [&](T* work, int length) {
        if constexpr (is_complex) {
          geqp3(m_, n_, a, lead_, order, scales, work, length, reals_(int64_t{2} * n_), &ignored_);
        } else {
          geqp3(m_, n_, a, lead_, order, scales, work, length, &ignored_);
        }
      };
      if (k_ > 0) with_work(0, factor);
      for (int i = 0; i < n_; ++i) --order[i];
    } else if (k_ > 0) {
      with_work(0, [&](T* work, int length) {
        geqrf(m_, n_, a, lead_, scales, work, length, &ignored_);
      });
    }
    if (k_ == 0 || c_.vectors == 0) return fill_identity(q, c_.basis());
    std::copy_n(a, int64_t{m_} * k_, q);
    with_work(1, [&](T* work, int length) {
      orgqr(m_, c_.basis(), k_, q, lead_, scales, work, length, &ignored_);
    });
  }

  void eigh() {
    static const Fortran syevd = find(is_complex ? "heevd" : "syevd");
    const char job = c_.vectors != 0 ? 'V' : 'N';
    const char side = c_.upper ? 'U' : 'L';
    T* a = copied_to(c_.vectors != 0 ? buffer(2, n_, n_) : copy_(c_.elements()));
    Real* values = buffer<Real>(1, n_);
    const int integers = 3 + (5 * n_);
    with_work(0, [&](T* work, int length) {
      if constexpr (is_complex) {
        const int reals = to_length(integers + (c_.vectors != 0 ? 2.0 * n_ * n_ : 0));
        syevd(job, side, n_, a, lead_, values, work, length, reals_(reals), reals,
              integers_(integers), integers, buffer<int>(3));
      } else {
        syevd(job, side, n_, a, lead_, values, work, length, integers_(integers), integers,
              buffer<int>(3));
      }
    });
  }

  /// A conjugate pair of vectors comes as a real and an imaginary column.
  void unpack_vectors(const Real* packed, const Real* imaginary, Complex* vectors) const {
    for (int64_t j = 0; j < n_; ++j) {
      const bool is_pair = imaginary[j] > 0 && j + 1 < n_;
      for (int64_t i = j * n_; i < (j + 1) * n_; ++i) {
        vectors[i] = {packed[i], is_pair ? packed[i + n_] : 0};
        if (is_pair) vectors[i + n_] = std::conj(vectors[i]);
      }
      j += is_pair ? 1 : 0;
    }
  }

  void eig() {
    static const Fortran geev = find("geev");
    const char right_job = c_.vectors >= 1 ? 'V' : 'N';
    const char left_job = c_.vectors == 2 ? 'V' : 'N';
    const int64_t right_size = c_.vectors >= 1 ? c_.elements() : 0;
    const int64_t left_size = c_.vectors == 2 ? c_.elements() : 0;
    T* a = copied_to(copy_(c_.elements()));
    auto* values = buffer<Complex>(1, n_);
    auto* right = buffer<Complex>(2, right_size);
    auto* left = buffer<Complex>(3, left_size);
    Real* parts = reals_((int64_t{2} * n_) + (is_complex ? 0 : right_size + left_size));
    if constexpr (is_complex) {
      with_work(0, [&](T* work, int length) {
        geev(left_job, right_job, n_, a, lead_, values, left, lead_, right, lead_, work, length,
             parts, buffer<int>(4));
      });
    } else {
      Real* imaginary = parts + n_;
      Real* packed = imaginary + n_;
      with_work(0, [&](T* work, int length) {
        geev(left_job, right_job, n_, a, lead_, parts, imaginary, packed + right_size, lead_,
             packed, lead_, work, length, buffer<int>(4));
      });
      for (int i = 0; i < n_; ++i) values[i] = {parts[i], imaginary[i]};
      if (right_size != 0) unpack_vectors(packed, imaginary, right);
      if (left_size != 0) unpack_vectors(packed + right_size, imaginary, left);
    }
  }

  void svd() {
    static const Fortran gesdd = find("gesdd");
    const char job = "NSA"[c_.vectors];
    T* a = copied_to(copy_(c_.elements()));
    Real* values = buffer<Real>(1, n_);
    T* u = buffer(2, m_, c_.basis());
    T* vh = buffer(3, n_, c_.vectors != 0 ? n_ : 0);
    int* status = buffer<int>(4);
    *status = 0;
    if (k_ == 0) return fill_identity(u, c_.basis());
    const int64_t k = k_;
    with_work(0, [&](T* work, int length) {
      if constexpr (is_complex) {
        Real* reals = reals_(c_.vectors == 0 ? 7 * k : k * std::max(5 * k + 7, 2 * (m_ + k) + 1));
        gesdd(job, m_, n_, a, m_, values, u, m_, vh, n_, work, length, reals, integers_(8 * k),
              status);
      } else {
        gesdd(job, m_, n_, a, m_, values, u, m_, vh, n_, work, length, integers_(8 * k), status);
      }
    });
  }

  /// The operands lie by rows, so BLAS solves the transposed system, from the right.
  void triangular_solve() {
    static const Fortran trsm = find("trsm");
    static const Fortran trsv = find("trsv");
    if (k_ == 0) return;
    const char side = c_.upper ? 'L' : 'U';
    const char diagonal = c_.unit ? 'U' : 'N';
    const bool transposed = c_.transposed;
    const T* a = buffer(0, m_, m_);
    T* x = copied_to(buffer(2, m_, n_), 1);
    if (n_ == 1) return trsv(side, transposed ? 'N' : 'T', diagonal, m_, a, m_, x, 1);
    trsm('R', side, transposed ? 'T' : 'N', diagonal, n_, m_, T{1}, a, m_, x, n_);
  }

  const MatrixCall& c_;
  int m_, n_, k_, lead_;
  int64_t member_ = 0;
  int ignored_ = 0;  // the status of a routine that cannot fail, or whose result shows it
  std::array<int, 2> lengths_{};
  Scratch<T> work_, copy_;
  Scratch<Real> reals_;
  Scratch<int> integers_;
};

}  // namespace

void call_lapack(const LibraryArguments& arguments, std::span<const int64_t> buffers, int threads) {
  const MatrixCall call(arguments, buffers);

  // Whole matrices divide better among threads than the work within one does.
  constexpr int64_t small = int64_t{96} * 96;
  const bool is_small = std::max(call.elements(), int64_t{call.least()} * call.rows) <= small &&
                        call.rows <= small / 16;
  const bool by_matrix = is_small || call.batches >= 2 * threads || call.batches % threads == 0;
  const int64_t grain = 1 + ((1 << 15) / (256 + (call.elements() * call.least())));

  const BorrowedThreads borrowed(by_matrix ? 1 : threads);
  call.with_element([&]<typename T>(T /*element*/) {
    std::atomic<int64_t> next = 0;
    const auto solve = [&](std::size_t /*thread*/) {
      if (next >= call.batches) return;
      Solver<T> solver(call);
      for (int64_t first = 0; (first = next.fetch_add(grain)) < call.batches;) {
        for (int64_t member = first; member < std::min<int64_t>(first + grain, call.batches);
             ++member)
          solver.run(member);
      }
    };
    const int64_t pieces = (call.batches + grain - 1) / grain;
    work_together(by_matrix ? static_cast<int>(std::clamp<int64_t>(pieces, 1, threads)) : 1, solve);
  });
}

}  // namespace turnout::cpu
