#include "backends/cuda/cusolver.h"

#include <map>

#include "backends/cuda/library_call.h"
#include "backends/cuda/queue.h"
#include "backends/matrix_call.h"
#include "base/stopwatch.h"

namespace turnout::cuda {
namespace {

struct Api {
  SharedLibrary blas = loaded_library("cublas");
  SharedLibrary solver = loaded_library("cusolver");
  Status (*create_blas)(Handle*) = blas["cublasCreate_v2"];
  Status (*destroy_blas)(Handle) = blas["cublasDestroy_v2"];
  Status (*set_blas_stream)(Handle, Handle) = blas["cublasSetStream_v2"];
  Status (*create_solver)(Handle*) = solver["cusolverDnCreate"];
  Status (*destroy_solver)(Handle) = solver["cusolverDnDestroy"];
  Status (*set_solver_stream)(Handle, Handle) = solver["cusolverDnSetStream"];
};

const Api& api() {
  static const Api functions;
  return functions;
}

void check_status(Status status, std::string_view function) {
  const Status out_of_memory = function.starts_with("cublas") ? 3 : 2;
  if (status != 0)
    fail(status == out_of_memory ? ErrorCode::out_of_memory : ErrorCode::device_failure,
         "{} fails with status {}", function, status);
}

/// The libraries' handles and working memory, which are too costly for each recording to have its
/// own. Only the holder of the driver's lock uses them.
class Session {
 public:
  enum Block : std::uint8_t { work, copy, small, statuses, first_table, second_table, blocks };

  explicit Session(Handle context) : context_(context) {
    create_stream(stream);
    check_status(api().create_blas(blas.receive()), "cublasCreate");
    check_status(api().set_blas_stream(blas, stream), "cublasSetStream");
    check_status(api().create_solver(solver.receive()), "cusolverDnCreate");
    check_status(api().set_solver_stream(solver, stream), "cusolverDnSetStream");
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { enter_quietly(context_); }

  static std::shared_ptr<Session> of(Handle context) {
    static auto* const known = new std::map<Handle, std::weak_ptr<Session>>;
    const LibrarySetup lock;
    enter(context);
    std::shared_ptr<Session> session = (*known)[context].lock();
    if (!session) (*known)[context] = session = std::make_shared<Session>(context);
    return session;
  }

  /// It loses its contents when it grows.
  template <typename T>
  T* reserve(Block which, int64_t count) {
    std::shared_ptr<Memory>& block = blocks_[which];
    const int64_t bytes = std::max<int64_t>(count, 1) * int64_t{sizeof(T)};
    if (!block || block->size < bytes) {
      wait();
      block.reset();
      block = (*borrow_)(bytes);
    }
    return as_pointer<T>(block->address);
  }

  /// Runs `routine` to its end, with no other beside it.
  void run(const Borrow& borrow, const std::function<void()>& routine) {
    const SynchronizingCall call;
    const std::scoped_lock lock(mutex_);
    borrow_ = &borrow;
    try {
      routine();
      wait();
    } catch (...) {
      driver().synchronize(stream);
      blocks_ = {};
      throw;
    }
    blocks_ = {};
  }

  template <typename T>
  T* transfer(T* destination, const T* source, int64_t count) const {
    check(driver().copy(reinterpret_cast<int64_t>(destination), reinterpret_cast<int64_t>(source),
                        count * sizeof(T), stream),
          "copy memory");
    return destination;
  }

  void wait() const { check(driver().synchronize(stream), "run a matrix routine"); }

  Owned stream{driver().destroy_stream};
  Owned blas{api().destroy_blas};
  Owned solver{api().destroy_solver};

 private:
  Handle context_;
  Mutex mutex_;
  const Borrow* borrow_ = nullptr;
  std::array<std::shared_ptr<Memory>, blocks> blocks_;
};

/// A function of either library. The arguments of a call must have the types that it declares.
class Function {
 public:
  Function(const SharedLibrary& library, std::string name, Handle handle)
      : name_(std::move(name)), address_(library[name_.c_str()].address), handle_(handle) {}

  template <typename... Arguments>
  void operator()(Arguments... arguments) const {
    static_assert((!std::is_same_v<Arguments, int64_t> && ...), "their integers have 32 bits");
    check_status(
        reinterpret_cast<Status (*)(Handle, Arguments...)>(address_)(handle_, arguments...), name_);
  }

 private:
  std::string name_;
  void* address_;
  Handle handle_;
};

template <typename T>
class Solver {
 public:
  Solver(const MatrixCall& call, Session& session)
      : c_(call), s_(session), m_(call.rows), n_(call.columns), k_(call.least()) {}

  void run() {
    using enum MatrixCall::Routine;
    switch (c_.routine) {
      case cholesky: return run_cholesky();
      case lu: return run_lu();
      case qr: return run_qr();
      case eigh: return run_eigh();
      case svd: return run_svd();
      case triangular_solve: return run_triangular_solve();
      case eig: fail(ErrorCode::unsupported, "cuSOLVER has no eig");
    }
  }

 private:
  using Real = MatrixElement<T>::Real;
  static constexpr bool is_complex = MatrixElement<T>::is_complex;
  static constexpr char letter = "SDCZ"[MatrixElement<T>::letter];
  static constexpr int fill_lower = 0;
  static constexpr int fill_upper = 1;

  Function solver(std::string_view name) const {
    return {api().solver, fmt::format("cusolverDn{}{}", letter, name), s_.solver};
  }

  Function blas(std::string_view name) const {
    return {api().blas, fmt::format("cublas{}{}", letter, name), s_.blas};
  }

  /// How many elements of working memory the routine `name` wants.
  template <typename... Arguments>
  int length_for(std::string_view name, Arguments... arguments) const {
    int length = 0;
    solver(fmt::format("{}_bufferSize", name))(arguments..., &length);
    return length;
  }

  /// The batched routines are made for small matrices.
  bool is_batched() const { return c_.batches > 1 && std::max(m_, n_) <= 256; }

  T* matrix(int buffer, int64_t member) const { return c_.at<T>(buffer, member, c_.elements()); }

  /// The routines overwrite their operand.
  void copy_all(int to, int from) const {
    s_.transfer(matrix(to, 0), matrix(from, 0), c_.batches * c_.elements());
  }

  /// The address of each matrix of a buffer, on the device.
  T** table_of(Session::Block block, int buffer, int64_t elements) const {
    std::vector<T*> addresses(c_.batches);
    for (int i = 0; i < c_.batches; ++i) addresses[i] = c_.at<T>(buffer, i, elements);
    T** table = s_.transfer(s_.reserve<T*>(block, c_.batches), addresses.data(), c_.batches);
    s_.wait();
    return table;
  }

  /// The lower triangle by rows is the upper one by columns.
  void run_cholesky() {
    copy_all(1, 0);
    if (is_batched()) {
      return solver("potrfBatched")(fill_upper, n_,
                                    table_of(Session::first_table, 1, c_.elements()), n_,
                                    c_.at<int>(2), c_.batches);
    }
    const int length = length_for("potrf", fill_upper, n_, matrix(1, 0), n_);
    T* work = s_.reserve<T>(Session::work, length);
    const Function potrf = solver("potrf");
    for (int i = 0; i < c_.batches; ++i)
      potrf(fill_upper, n_, matrix(1, i), n_, work, length, c_.at<int>(2, i));
  }

  void run_lu() {
    const int64_t batches = c_.batches;
    int* pivots = s_.reserve<int>(Session::small, batches * k_);
    int* statuses = s_.reserve<int>(Session::statuses, batches);
    copy_all(1, 0);
    if (is_batched() && m_ == n_) {
      blas("getrfBatched")(n_, table_of(Session::first_table, 1, c_.elements()), n_, pivots,
                           statuses, c_.batches);
    } else {
      T* work = s_.reserve<T>(Session::work, length_for("getrf", m_, n_, matrix(1, 0), m_));
      const Function getrf = solver("getrf");
      for (int64_t i = 0; i < batches; ++i)
        getrf(m_, n_, matrix(1, i), m_, work, pivots + (i * k_), statuses + i);
    }

    // The exchanges apply one after another, which suits the host.
    std::vector<int> found(batches * k_);
    std::vector<int> order(batches * m_);
    std::vector<int> places(batches * m_);
    std::vector<int> exchanges(batches);
    s_.transfer(found.data(), pivots, batches * k_);
    s_.wait();
    for (int64_t i = 0; i < batches; ++i)
      c_.unfold_pivots(&found[i * k_], &order[i * m_], &places[i * m_], &exchanges[i]);
    s_.transfer(c_.at<int>(2), order.data(), batches * m_);
    s_.transfer(c_.at<int>(3), places.data(), batches * m_);
    s_.transfer(c_.at<int>(4), exchanges.data(), batches);
    s_.wait();
  }

  void run_qr() {
    if (c_.pivoted) fail(ErrorCode::unsupported, "cuSOLVER has no pivoted qr");
    const char* expansion = is_complex ? "ungqr" : "orgqr";
    const int basis = c_.basis();
    T* scales = s_.reserve<T>(Session::small, k_);
    int* status = s_.reserve<int>(Session::statuses, 1);
    const int length =
        std::max(length_for("geqrf", m_, n_, matrix(1, 0), m_),
                 basis == 0 ? 0 : length_for(expansion, m_, basis, k_, c_.at<T>(2), m_, scales));
    T* work = s_.reserve<T>(Session::work, length);
    const Function geqrf = solver("geqrf");
    const Function orgqr = solver(expansion);
    copy_all(1, 0);
    for (int i = 0; i < c_.batches; ++i) {
      geqrf(m_, n_, matrix(1, i), m_, scales, work, length, status);
      if (basis == 0) continue;
      T* q = s_.transfer(c_.at<T>(2, i, int64_t{m_} * basis), matrix(1, i), int64_t{m_} * k_);
      // The further columns get numbers too, lest a NaN that was left there be multiplied by 0.
      if (basis > k_) clear(q + (int64_t{m_} * k_), int64_t{m_} * (basis - k_));
      orgqr(m_, basis, k_, q, m_, scales, work, length, status);
    }
  }

  void clear(T* elements, int64_t count) const {
    static Status (*const fill)(T*, unsigned char, std::size_t, Handle) =
        driver().library["cuMemsetD8Async"];
    check(fill(elements, 0, count * sizeof(T), s_.stream), "clear memory");
  }

  void run_eigh() {
    const char* name = is_complex ? "heevd" : "syevd";
    const int job = c_.vectors != 0 ? 1 : 0;
    const int side = c_.upper ? fill_upper : fill_lower;
    T* first = job != 0 ? matrix(2, 0) : s_.reserve<T>(Session::copy, c_.elements());
    const int length = length_for(name, job, side, n_, first, n_, c_.at<Real>(1));
    T* work = s_.reserve<T>(Session::work, length);
    const Function syevd = solver(name);
    for (int i = 0; i < c_.batches; ++i) {
      T* a = s_.transfer(job != 0 ? matrix(2, i) : first, matrix(0, i), c_.elements());
      syevd(job, side, n_, a, n_, c_.at<Real>(1, i, n_), work, length, c_.at<int>(3, i));
    }
  }

  void run_svd() {
    const auto job = static_cast<signed char>("NSA"[c_.vectors]);
    const int length = length_for("gesvd", m_, n_);
    T* work = s_.reserve<T>(Session::work, length);
    T* a = s_.reserve<T>(Session::copy, c_.elements());
    Real* unconverged = s_.reserve<Real>(Session::small, int64_t{5} * n_);
    const Function gesvd = solver("gesvd");
    for (int i = 0; i < c_.batches; ++i) {
      s_.transfer(a, matrix(0, i), c_.elements());
      T* u = c_.vectors != 0 ? c_.at<T>(2, i, int64_t{m_} * c_.basis()) : nullptr;
      T* vh = c_.vectors != 0 ? c_.at<T>(3, i, int64_t{n_} * n_) : nullptr;
      gesvd(job, job, m_, n_, a, m_, c_.at<Real>(1, i, n_), u, m_, vh, n_, work, length,
            unconverged, c_.at<int>(4, i));
    }
  }

  /// The operands lie by rows, so cuBLAS solves the transposed system, from the right.
  void run_triangular_solve() {
    constexpr int from_the_right = 1;
    alignas(16) static constexpr T one = 1;
    const int side = c_.upper ? fill_lower : fill_upper;
    const int transposed = c_.transposed ? 1 : 0;
    const int unit = c_.unit ? 1 : 0;
    const int64_t square = int64_t{m_} * m_;
    copy_all(2, 1);
    if (is_batched()) {
      return blas("trsmBatched")(from_the_right, side, transposed, unit, n_, m_, &one,
                                 table_of(Session::first_table, 0, square), m_,
                                 table_of(Session::second_table, 2, c_.elements()), n_, c_.batches);
    }
    const Function trsm = blas("trsm_v2");
    for (int i = 0; i < c_.batches; ++i)
      trsm(from_the_right, side, transposed, unit, n_, m_, &one, c_.at<T>(0, i, square), m_,
           matrix(2, i), n_);
  }

  const MatrixCall& c_;
  Session& s_;
  int m_, n_, k_;
};

class SolverRecording : public Recording {
 public:
  SolverRecording(Handle context, Command command)
      : command_(std::move(command)), session_(Session::of(context)) {}

  void start(Queue& queue, const Borrow& borrow) override {
    check(driver().synchronize(static_cast<CudaQueue&>(queue).handle()), "run its work");
    std::vector<int64_t> words;
    for (const Word& word : command_.arguments) words.push_back(word.resolve());
    const MatrixCall call(*command_.call, words);
    const Stopwatch clock;
    session_->run(borrow, [&] {
      if (call.batches > 0 && call.least() > 0)
        call.with_element([&]<typename T>(T /*element*/) { Solver<T>(call, *session_).run(); });
    });
    microseconds_ = clock.milliseconds() * 1e3;
  }

  std::vector<double> stamps() override { return {0, microseconds_}; }

 private:
  Command command_;
  std::shared_ptr<Session> session_;
  double microseconds_ = 0;
};

}  // namespace

std::unique_ptr<Recording> record_cusolver(Handle context, const Command& command) {
  return std::make_unique<SolverRecording>(context, command);
}

void bind_cusolver() { api(); }

}  // namespace turnout::cuda
