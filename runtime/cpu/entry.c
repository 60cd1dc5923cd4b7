// The builtin function behind `try_run`: checks the inputs, picks a plan, finds memory and commits updates.

#include <stdlib.h>
#include <sys/mman.h>

enum { ALIGNMENT = 64, SLACK_BYTES = 64, HUGE_PAGE_BYTES = 2 << 20, MAX_RANK = 64 };
enum { UNQUESTIONED_BYTES = 128 << 20 }; // As in `headroom.py`.
enum { KEPT_BYTES = 128 << 20, IDLE_NANOSECONDS = 1000000000 }; // See `trim`.
enum { REUSED_RESULT_BYTES = 8 << 20 };
#define MAX_BYTES (INT64_C(1) << 50) // Beyond any machine, and small enough that sums cannot overflow.

typedef struct {
    Dtype *dtype;
    int64_t ndim;
    PyObject *slot;     // A cell's list. NULL for an argument.
    int64_t by_address; // This column is a permutation of the inputs, kept from one call to the next.
} Spec;

typedef struct {
    int64_t argument_count, input_count, threads;
    double *profile; // The number of the plan that ran, then the seconds of its launches. Usually NULL.
    Spec specs[];
} Signature;

typedef struct {
    char *bytes;
    int64_t size;
    int64_t needed;      // By the last call.
    int64_t last_needed; // When a call last needed much of it, in nanoseconds.
    int64_t given_back;  // The size of one that was freed after a single call.
} Arena;

// One call runs at a time. It is re-entrant, since a signal handler or a finaliser may make another.
static struct {
    pthread_mutex_t mutex;
    pthread_mutex_t queue; // Held by the thread that is next.
    pthread_t owner;       // Guarded by the GIL, as are the counts.
    int depth;
    int claims; // While there are any, a thread that calls in a loop must queue like the others.
} turn = {.mutex = PTHREAD_MUTEX_INITIALIZER, .queue = PTHREAD_MUTEX_INITIALIZER};

static Arena idle_arena;
static PyObject *require_memory; // See `headroom.py`.
static PyObject *open_snapshots; // See `snapshots.py`.

static bool has_turn(void) { return turn.depth && pthread_equal(turn.owner, pthread_self()); }

static void take_turn(bool claims) {
    if (!has_turn() && (turn.claims || pthread_mutex_trylock(&turn.mutex))) {
        turn.claims += claims;
        void *suspended = PyEval_SaveThread(); // The owner needs the GIL in order to finish.
        pthread_mutex_lock(&turn.queue);
        pthread_mutex_lock(&turn.mutex);
        pthread_mutex_unlock(&turn.queue);
        PyEval_RestoreThread(suspended);
        turn.claims -= claims;
    }
    turn.owner = pthread_self();
    turn.depth++;
}

void graphc_claim_turn(void) { take_turn(true); }

void graphc_end_turn(void) {
    if (has_turn() && --turn.depth == 0) pthread_mutex_unlock(&turn.mutex);
}

PyObject *graphc_in_turn(PyObject *action) {
    graphc_claim_turn();
    PyObject *result = PyObject_CallNoArgs(action);
    graphc_end_turn();
    return result;
}

static void after_fork_in_child(void) {
    pool_reset();
    pthread_mutex_init(&turn.mutex, NULL);
    pthread_mutex_init(&turn.queue, NULL);
    turn.claims = 0;
    if (has_turn()) pthread_mutex_lock(&turn.mutex);
    else turn.depth = 0;
}

static PyObject *none(void) {
    Py_IncRef(&_Py_NoneStruct);
    return &_Py_NoneStruct;
}

static int64_t round_up(int64_t bytes, int64_t unit) { return (bytes + unit - 1) & -unit; }

static bool accept_array(Input *input, const Spec *spec, Array *array) {
    const Dtype *dtype = array->dtype;
    bool same_dtype = dtype->kind == spec->dtype->kind && dtype->itemsize == spec->dtype->itemsize;
    if (!same_dtype || dtype->byte_order == '>' || array->ndim != spec->ndim) return false;
    if (~array->flags & (C_CONTIGUOUS | ALIGNED)) return false;
    Py_IncRef(&array->head); // Another thread may replace a cell's value while the call runs.
    input->array = array;
    input->data = array->data;
    return true;
}

static bool accept_scalar(Input *input, PyObject *object) {
    const Dtype *dtype = input->dtype;
    input->data = (char *)input->value;
    if (object->type == &PyLong_Type && (dtype->kind == 'i' || dtype->kind == 'u')) {
        int overflow;
        input->value[0] = PyLong_AsLongLongAndOverflow(object, &overflow);
        return !overflow && integer_value(input) == input->value[0];
    }
    if (object->type == &PyFloat_Type && dtype->kind == 'f' && dtype->itemsize == sizeof(double)) {
        double value = PyFloat_AsDouble(object);
        memcpy(input->value, &value, sizeof value);
        return true;
    }
    if (object->type != dtype->scalar_type) return false;
    numpy.read_scalar(object, input->value);
    return true;
}

static bool accept_input(Input *input, const Spec *spec, PyObject *object) {
    *input = (Input){.dtype = spec->dtype};
    if (object->type == numpy.ndarray) return accept_array(input, spec, (Array *)object);
    return !spec->slot && spec->ndim == 0 && accept_scalar(input, object);
}

static bool make_private(Input *input) {
    Array *original = input->array, *copy = numpy.copy(original, 0);
    if (!copy) return false;
    input->array = copy;
    input->data = copy->data;
    input->original = original;
    return true;
}

// Addresses change little between calls, so an insertion sort of the last order takes linear time.
static void sort_by_address(Spec *specs, const Input *inputs, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        int64_t moved = specs[i].by_address, place = i;
        for (; place > 0 && inputs[specs[place - 1].by_address].data > inputs[moved].data; place--)
            specs[place].by_address = specs[place - 1].by_address;
        specs[place].by_address = moved;
    }
}

// Copies each input that the plan overwrites, if it is read-only or shares memory with another.
static bool separate_overwritten(Call *call, Signature *signature) {
    if (!call->plan->overwritten.count) return true;
    const int64_t *overwritten = ITEMS(int64_t, call->plan, call->plan->overwritten);
    sort_by_address(signature->specs, call->inputs, signature->input_count);
    char *reached = NULL;
    Input *last_written = NULL;
    for (int64_t i = 0; i < signature->input_count; i++) {
        int64_t position = signature->specs[i].by_address;
        Input *input = &call->inputs[position];
        if (!input->array) continue;
        int64_t bytes = input->dtype->itemsize;
        for (int axis = 0; axis < input->array->ndim; axis++) bytes *= input->array->shape[axis];
        if (!bytes) continue;
        input->end = input->data + bytes;
        if (overwritten[position] && (input->data < reached || !(input->array->flags & WRITEABLE))) {
            if (!make_private(input)) return false;
            continue;
        }
        if (last_written && input->data < last_written->end && !make_private(last_written)) return false;
        last_written = overwritten[position] ? input : NULL;
        if (input->end > reached) reached = input->end;
    }
    return true;
}

static bool refuse_memory(int64_t bytes) {
    PyErr_Format(PyExc_MemoryError,
                 "This call needs %s%lld MiB of working memory, which the machine cannot supply.\n"
                 "Fix: use a smaller batch, or check the sizes that the call is given.",
                 bytes >= MAX_BYTES ? "more than " : "", (long long)(smaller(bytes, MAX_BYTES) >> 20));
    return false;
}

// No more than MAX_BYTES.
static int64_t output_bytes(const Call *call) {
    const Output *outputs = ITEMS(Output, call->plan, call->plan->outputs);
    double total = 0;
    for (int64_t i = 0; i < call->plan->outputs.count; i++) {
        const Register *extents = ITEMS(Register, call->plan, outputs[i].shape);
        double bytes = outputs[i].dtype->itemsize;
        for (int64_t axis = 0; axis < outputs[i].shape.count; axis++) bytes *= call->registers[extents[axis]];
        total += bytes;
    }
    return total < MAX_BYTES ? (int64_t)total : MAX_BYTES;
}

static bool has_room(int64_t bytes) {
    if (bytes <= UNQUESTIONED_BYTES) return true;
    if (bytes >= MAX_BYTES) return refuse_memory(bytes);
    PyObject *result = PyObject_CallFunction(require_memory, "L", (long long)bytes);
    Py_DecRef(result);
    return result != NULL;
}

// Checks that the outputs will fit too. Scratch memory follows the plan's own buffers.
static bool reserve_arena(Call *call, Arena *arena) {
    int64_t buffers = call->registers[call->plan->arena_bytes];
    int64_t scratch = call->registers[call->plan->scratch_bytes];
    if (buffers < 0 || buffers > MAX_BYTES || scratch > MAX_BYTES) return refuse_memory(MAX_BYTES);
    buffers = round_up(buffers + SLACK_BYTES, ALIGNMENT);
    call->scratch_stride = round_up(scratch + SLACK_BYTES, 2 * ALIGNMENT);
    int64_t size = buffers + call->scratch_stride * call->threads;
    if (!has_room(output_bytes(call) + larger(size - arena->size, 0))) return false;
    arena->needed = size;
    if (size > arena->size) {
        int64_t unit = size >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : ALIGNMENT;
        void *bytes;
        size = round_up(size, unit);
        free(arena->bytes);
        arena->bytes = NULL, arena->size = 0;
        if (posix_memalign(&bytes, unit, size)) return refuse_memory(size);
#ifdef MADV_HUGEPAGE
        if (unit == HUGE_PAGE_BYTES) madvise(bytes, size, MADV_HUGEPAGE);
#endif
        arena->bytes = bytes, arena->size = size;
    }
    call->registers[ARENA_REGISTER] = (int64_t)arena->bytes;
    call->scratch = arena->bytes + buffers;
    return true;
}

// Fresh pages are slow, so a large arena is kept for calls that come again. It is freed after the first call
// to need it, and once a second has gone by with only small calls.
static void trim(Arena *arena) {
    if (arena->size <= KEPT_BYTES) return;
    const bool is_needed = arena->needed > arena->size / 4;
    const int64_t now = nanoseconds();
    if (is_needed) arena->last_needed = now;
    if (is_needed ? arena->size <= 2 * arena->given_back : now - arena->last_needed < IDLE_NANOSECONDS) return;
    free(arena->bytes);
    *arena = (Arena){.given_back = is_needed ? arena->size : 0};
}

static bool allocate_outputs(Call *call, Array **arrays, int64_t *pointers) {
    const Output *outputs = ITEMS(Output, call->plan, call->plan->outputs);
    for (int64_t i = 0; i < call->plan->outputs.count; i++) {
        const Register *extents = ITEMS(Register, call->plan, outputs[i].shape);
        intptr_t shape[MAX_RANK];
        int ndim = outputs[i].shape.count; // NumPy refuses a rank above the limit.
        for (int axis = 0; axis < smaller(ndim, MAX_RANK); axis++)
            shape[axis] = call->registers[extents[axis]];
        Py_IncRef(&outputs[i].dtype->head);
        arrays[i] = numpy.new_array(numpy.ndarray, outputs[i].dtype, ndim, shape, NULL, NULL, 0, NULL);
        if (!arrays[i]) return false;
        pointers[i] = (int64_t)arrays[i]->data;
    }
    return true;
}

static bool still_holds(PyObject *slot, const Input *input) {
    return PyList_GetItem(slot, 0) == (PyObject *)(input->original ? input->original : input->array);
}

// Cannot fail, so a step applies wholly. Takes over the references in `arrays`. A cell that was set while the
// call ran keeps that value, as it does where the call has overwritten its old storage.
static void commit(const Call *call, const Signature *signature, Array **arrays, PyObject *results) {
    for (int64_t i = signature->argument_count; i < signature->input_count; i++) {
        if (!call->inputs[i].original || !still_holds(signature->specs[i].slot, &call->inputs[i])) continue;
        Py_IncRef(&call->inputs[i].array->head);
        PyList_SetItem(signature->specs[i].slot, 0, &call->inputs[i].array->head);
    }
    const Output *outputs = ITEMS(Output, call->plan, call->plan->outputs);
    for (int64_t i = 0, returned = 0; i < call->plan->outputs.count; i++) {
        int64_t position = outputs[i].replaces;
        PyObject *array = &arrays[i]->head, *slot = position < 0 ? NULL : signature->specs[position].slot;
        if (!slot) PyList_SetItem(results, returned++, array);
        else if (still_holds(slot, &call->inputs[position])) PyList_SetItem(slot, 0, array);
        else Py_DecRef(array);
    }
}

static void raise_complaint(PyObject *checks, const int64_t *status) {
    PyObject *complaint = PyTuple_GetItem(checks, status[0] - 1);
    if (!complaint) return;
    PyObject *error = PyObject_CallFunction(complaint, "LL", (long long)status[1], (long long)status[2]);
    if (error) PyErr_SetObject(error->type, error);
    Py_DecRef(error);
}

static PyObject *run_plan(Call *call, Signature *signature, Arena *arena, PyObject *checks) {
    const Plan *plan = call->plan;
    int64_t *registers = call->registers, *input_pointers = registers + FIRST_INPUT_REGISTER;
    bool overflows = evaluate(call, plan->sizes) == WRAPPED;
    if (!(overflows ? refuse_memory(MAX_BYTES) : reserve_arena(call, arena))) return NULL;
    evaluate(call, plan->extents);
    if (!separate_overwritten(call, signature)) return NULL;

    int64_t status[ALIGNMENT / sizeof(int64_t)] __attribute__((aligned(ALIGNMENT))) = {0};
    registers[STATUS_REGISTER] = (int64_t)(call->status = status);
    for (int64_t i = 0; i < signature->input_count; i++) input_pointers[i] = (int64_t)call->inputs[i].data;
    Array **arrays = (Array **)(registers + plan->registers.count);
    for (int64_t i = 0; i < plan->outputs.count; i++) arrays[i] = NULL;

    PyObject *results = PyList_New(plan->returned);
    bool succeeded = results && allocate_outputs(call, arrays, input_pointers + signature->input_count) &&
                     replay(call, plan->steps);
    hold_gil(call);
    if (succeeded) {
        commit(call, signature, arrays, results);
        return results;
    }
    Py_DecRef(results);
    for (int64_t i = 0; i < plan->outputs.count; i++) Py_DecRef((PyObject *)arrays[i]);
    if (status[0]) raise_complaint(checks, status);
    return NULL;
}

static void *data_of_first(PyObject *tuple) { return ((Array *)PyTuple_GetItem(tuple, 0))->data; }

static PyObject *run_first_fit(Signature *signature, Input *inputs, PyObject *plans) {
    for (intptr_t number = 0; number < PyList_Size(plans); number++) {
        PyObject *entry = PyList_GetItem(plans, number);
        const Plan *plan = data_of_first(entry);
        int64_t *registers = malloc((plan->registers.count + plan->outputs.count) * sizeof(int64_t));
        if (!registers) return PyErr_NoMemory();
        memcpy(registers, ITEMS(int64_t, plan, plan->registers), plan->registers.count * sizeof(int64_t));
        Call call = {plan, inputs, registers, .threads = smaller(signature->threads, MAX_THREADS)};
        if (evaluate(&call, plan->guards) == REFUSED) {
            free(registers);
            continue;
        }
        call.exchange = PyTuple_GetItem(entry, 2);
        if (signature->profile) {
            signature->profile[0] = number;
            call.seconds = signature->profile + 1;
        }
        Arena arena = idle_arena;
        idle_arena = (Arena){0}; // A call made from inside this one gets an arena of its own.
        PyObject *results = run_plan(&call, signature, &arena, PyTuple_GetItem(entry, 1));
        trim(&arena);
        free(idle_arena.bytes);
        idle_arena = arena;
        free(registers);
        return results;
    }
    return none();
}

static bool spare_snapshots(PyObject *self) {
    if (!PyList_Size(open_snapshots)) return true;
    PyObject *result = PyObject_CallNoArgs(PyTuple_GetItem(self, 2));
    Py_DecRef(result);
    return result != NULL;
}

// `self` is (Signature, [(Plan, checks, exchange, ...), ...], before_updates, ...), with each structure in a
// NumPy array.
static PyObject *try_run(PyObject *self, PyObject *const *arguments, intptr_t count) {
    Signature *signature = data_of_first(self);
    if (count != signature->argument_count) return none();
    Input *inputs = malloc((signature->input_count + 1) * sizeof(Input));
    if (!inputs) return PyErr_NoMemory();
    take_turn(false); // Before the cells are read, so that no thread's update is lost.
    if (!spare_snapshots(self)) {
        graphc_end_turn();
        free(inputs);
        return NULL;
    }
    int64_t accepted = 0;
    for (; accepted < signature->input_count; accepted++) {
        const Spec *spec = &signature->specs[accepted];
        PyObject *object = spec->slot ? PyList_GetItem(spec->slot, 0) : arguments[accepted];
        if (!accept_input(&inputs[accepted], spec, object)) break;
    }
    bool in_order = accepted == signature->input_count;
    PyObject *results = in_order ? run_first_fit(signature, inputs, PyTuple_GetItem(self, 1)) : none();
    graphc_end_turn();
    for (int64_t i = 0; i < accepted; i++) {
        Py_DecRef((PyObject *)inputs[i].array);
        if (inputs[i].original) Py_DecRef(&inputs[i].original->head);
    }
    free(inputs);
    return results;
}

// glibc keeps free memory up to twice the largest block that it has seen freed. A call's argument and result
// can together pass that, and then every page of both faults again at each call. So show it one larger block.
static void keep_freed_results(void) {
    void *volatile block = malloc(REUSED_RESULT_BYTES);
    free(block);
}

void graphc_start(PyObject *array_api, PyObject *memory_check, PyObject *snapshots) {
    if (numpy.ndarray) return;
    Py_IncRef(require_memory = memory_check);
    Py_IncRef(open_snapshots = snapshots);
    bind_numpy(array_api);
    keep_freed_results();
    pool_reset();
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

PyObject *graphc_bind(PyObject *self) {
    static PyMethodDef definition = {"try_run", try_run, METH_FASTCALL, NULL};
    return PyCFunction_NewEx(&definition, self, NULL);
}
