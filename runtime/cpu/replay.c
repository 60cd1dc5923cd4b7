// Evaluates a plan's extents and replays its steps. `encoding.py` writes these structures, word by word.

#include <string.h>

enum { ARENA_REGISTER, STATUS_REGISTER, FIRST_INPUT_REGISTER }; // Pointers. The outputs follow the inputs.
enum { ADD, MUL, FLOORDIV, MOD, MIN, MAX, LESS, EQUAL, DIM, VALUE, REQUIRE };
enum { LAUNCH, LOOP, BRANCH, ALL_REDUCE };
enum {
    GIL_CYCLES = 30000, // A call that is shorter than this keeps the GIL.
    STEP_CYCLES = 50,
    CLOCK_CYCLES = 1000000, // A call looks at the clock after this much work, or this many passes.
    CLOCK_PASSES = 64,
    ADVANCE_CYCLES = 300000, // While a bucket travels, MPI gets a turn after this much work.
    SIGNAL_NANOSECONDS = 100000000,
    SLICE_CYCLES = 200000000, // For each thread. A longer launch is cut, so that Ctrl-C need not wait for it.
};
enum { BETWEEN_LAUNCHES = -1, CAN_STOP = -2 }; // See `exchange.py`.

typedef int64_t Register; // An index into `Call.registers`.
typedef struct { int64_t start, count; } Span; // `start` counts words from the plan's first.
typedef struct { Register base, offset; } Address;
typedef struct { int64_t op; Register result, a, b; } Instruction;
typedef struct { int64_t kind, words; } Step;

typedef struct {
    Step step;
    Kernel *kernel;
    int64_t number, can_fail, can_stop; // A call can stop until it has begun to overwrite its inputs.
    Register tasks, work;
    int64_t buffer_count, scalar_count;
    Address buffers[]; // Then a register for each scalar.
} Launch;

typedef struct {
    Step step;
    Register counter, count;
    Address stop;
    Span extents, body;
} Loop;

typedef struct {
    Step step;
    Address condition;
    Span then, otherwise;
} Branch;

typedef struct {
    Step step;
    int64_t number, change; // The change is to the count of buckets that are travelling.
} AllReduce;

typedef struct {
    Dtype *dtype;
    int64_t replaces; // An input, or -1.
    Span shape;
} Output;

typedef struct {
    Span registers;                // Their first values.
    Span guards, sizes, extents;   // Instructions. Those of `sizes` decide how much memory is needed.
    Span steps, outputs;
    Span overwritten;              // A flag for each input. Empty if none is set.
    Register arena_bytes, scratch_bytes;
    int64_t returned;
} Plan;

#define ITEMS(Type, plan, span) ((const Type *)((const int64_t *)(plan) + (span).start))

typedef struct {
    Array *array; // Owned. NULL for a scalar argument, which is held in `value`.
    const Dtype *dtype;
    char *data, *end;
    int64_t value[2];
    Array *original; // Owned. Set if `array` is a private copy of it.
} Input;

typedef struct {
    const Plan *plan;
    Input *inputs;
    int64_t *registers, *status;
    char *scratch;
    int64_t scratch_stride, threads;
    double *seconds;  // For each launch, when profiling.
    void *suspended;  // Python's thread state, once the GIL has been released.
    uint64_t cycles, next_clock;
    int64_t next_signal_check;
    PyObject *exchange; // See `exchange.py`.
    int64_t travelling;
    uint64_t next_advance;
} Call;

static int64_t integer_value(const Input *input) {
    uint64_t bits = 0;
    memcpy(&bits, input->data, input->dtype->itemsize); // Every supported machine is little-endian.
    if (input->dtype->kind == 'b') return bits != 0;
    if (input->dtype->kind == 'u') return bits > INT64_MAX ? INT64_MAX : (int64_t)bits;
    int unused = 64 - 8 * input->dtype->itemsize;
    return (int64_t)(bits << unused) >> unused;
}

typedef enum { EXACT, WRAPPED, REFUSED } Evaluation;

static Evaluation evaluate(const Call *call, Span program) {
    int64_t *registers = call->registers;
    bool wrapped = false;
    const Instruction *next = ITEMS(Instruction, call->plan, program);
    for (const Instruction *end = next + program.count; next < end; next++) {
        int64_t a = registers[next->a], b = registers[next->b], *result = &registers[next->result];
        switch (next->op) {
        case ADD: wrapped |= __builtin_add_overflow(a, b, result); break;
        case MUL: wrapped |= __builtin_mul_overflow(a, b, result); break;
        case FLOORDIV: // Dividing by 0 traps, and so does dividing the lowest integer by -1.
            if (b == 0 || b == -1) wrapped |= __builtin_mul_overflow(a, b, result);
            else *result = a / b - (a % b != 0 && (a < 0) != (b < 0));
            break;
        case MOD:
            *result = b == 0 || b == -1 ? 0 : a % b;
            if (*result != 0 && (*result < 0) != (b < 0)) *result += b;
            break;
        case MIN: *result = smaller(a, b); break;
        case MAX: *result = larger(a, b); break;
        case LESS: *result = a < b; break;
        case EQUAL: *result = a == b; break;
        case DIM: *result = call->inputs[a].array->shape[b]; break;
        case VALUE: *result = integer_value(&call->inputs[a]); break;
        case REQUIRE: if (!a) return REFUSED;
        }
    }
    return wrapped ? WRAPPED : EXACT;
}

static char *locate(const Call *call, Address address) {
    return (char *)(call->registers[address.base] + call->registers[address.offset]);
}

static void charge(Call *call, int64_t cycles) {
    call->cycles += cycles;
    if (!call->suspended && call->cycles > GIL_CYCLES) call->suspended = PyEval_SaveThread();
}

static void hold_gil(Call *call) {
    if (call->suspended) PyEval_RestoreThread(call->suspended);
    call->suspended = NULL;
}

static bool call_exchange(Call *call, int64_t number) {
    hold_gil(call);
    PyObject *result = PyObject_CallFunction(call->exchange, "LL", (long long)number, (long long)call->registers);
    Py_DecRef(result);
    return result != NULL;
}

// True if a signal's handler raised an exception.
static bool interrupted(Call *call, int64_t pass) {
    if (!call->suspended || (call->cycles < call->next_clock && pass % CLOCK_PASSES)) return false;
    call->next_clock = call->cycles + CLOCK_CYCLES;
    int64_t now = nanoseconds();
    if (!call->next_signal_check) call->next_signal_check = now + SIGNAL_NANOSECONDS;
    if (now < call->next_signal_check) return false;
    call->next_signal_check = now + SIGNAL_NANOSECONDS;
    hold_gil(call);
    return PyErr_CheckSignals() || (call->exchange != &_Py_NoneStruct && !call_exchange(call, CAN_STOP));
}

static bool give_mpi_a_turn(Call *call, int64_t number) {
    call->next_advance = call->cycles + ADVANCE_CYCLES;
    return call_exchange(call, number);
}

static bool run_all_reduce(Call *call, const AllReduce *all_reduce) {
    call->travelling += all_reduce->change;
    return give_mpi_a_turn(call, all_reduce->number);
}

static bool run_launch(Call *call, const Launch *launch) {
    int64_t tasks = call->registers[launch->tasks], work = call->registers[launch->work];
    if (tasks <= 0) return true;
    void *buffers[launch->buffer_count + 1];
    int64_t scalars[launch->scalar_count + 1];
    const Register *scalar_registers = (const Register *)(launch->buffers + launch->buffer_count);
    for (int64_t i = 0; i < launch->buffer_count; i++) buffers[i] = locate(call, launch->buffers[i]);
    for (int64_t i = 0; i < launch->scalar_count; i++) scalars[i] = call->registers[scalar_registers[i]];

    int64_t start = call->seconds ? nanoseconds() : 0, slice = tasks, slice_work = work;
    if (launch->can_stop && work > SLICE_CYCLES * call->threads) {
        slice = larger(tasks / (work / SLICE_CYCLES), CHUNKS_PER_THREAD) * call->threads;
        slice_work = (int64_t)((double)work / tasks * smaller(slice, tasks));
    }
    for (int64_t first = 0; first < tasks; first += slice) {
        if (launch->can_stop && interrupted(call, 1)) return false;
        charge(call, STEP_CYCLES + slice_work);
        Job job = {launch->kernel, buffers, scalars, first, smaller(slice, tasks - first), 1,
                   call->scratch, call->scratch_stride};
        pool_run(&job, slice_work, call->threads);
    }
    if (call->seconds) call->seconds[launch->number] += 1e-9 * (nanoseconds() - start);
    if (launch->can_fail && call->status[0]) return false;
    return !call->travelling || call->cycles < call->next_advance || give_mpi_a_turn(call, BETWEEN_LAUNCHES);
}

static bool replay(Call *call, Span steps);

static bool run_loop(Call *call, const Loop *loop) {
    for (int64_t pass = 0; pass < call->registers[loop->count]; pass++) {
        if (interrupted(call, pass)) return false;
        charge(call, STEP_CYCLES);
        call->registers[loop->counter] = pass;
        evaluate(call, loop->extents);
        if (!replay(call, loop->body)) return false;
        const char *stop = locate(call, loop->stop);
        if (stop && *stop) break;
    }
    return true;
}

static bool run_branch(Call *call, const Branch *branch) {
    return replay(call, *locate(call, branch->condition) ? branch->then : branch->otherwise);
}

// False after a failed check, or with an exception set. It may leave the GIL released.
static bool replay(Call *call, Span steps) {
    const Step *step = ITEMS(Step, call->plan, steps);
    for (int64_t i = 0; i < steps.count; i++) {
        bool succeeded = step->kind == LAUNCH   ? run_launch(call, (const Launch *)step)
                         : step->kind == LOOP   ? run_loop(call, (const Loop *)step)
                         : step->kind == BRANCH ? run_branch(call, (const Branch *)step)
                                                : run_all_reduce(call, (const AllReduce *)step);
        if (!succeeded) return false;
        step = (const Step *)((const int64_t *)step + step->words);
    }
    return true;
}
