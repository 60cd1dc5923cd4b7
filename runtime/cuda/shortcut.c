// A recorded call, from Python's arguments to the graph launch and back. `shortcuts.py` describes the call.
// It follows `cpu/python.h`.

#include <stdbool.h>
#include <string.h>
#include <unistd.h>

extern PyObject _Py_FalseStruct;
PyObject *PyObject_GetAttr(PyObject *, PyObject *name);
int PyObject_RichCompareBool(PyObject *, PyObject *, int how);
intptr_t PyTuple_Size(PyObject *);
enum { EQUAL = 2, GRANULE = 256, STATUS_WORDS = 3, MOST_ARGUMENTS = 64, MOST_REGISTERS = 1024 };

typedef struct {
    int (*push)(void *context);
    int (*pop)(void **context);
    int (*upload)(uint64_t to, const void *from, size_t bytes, void *stream);
    int (*download)(void *to, uint64_t from, size_t bytes, void *stream);
    int (*launch)(void *graph, void *stream);
    int (*wait)(void *stream);
    void *context, *stream, *graph;
    char *staging;
    int64_t staging_bytes, *staged, *changes, process;
    uint64_t status, parameters; // On the card, or 0.
    int64_t needed_bytes;        // Of the staging memory.
    int64_t checked_at;          // The count of `changes` at which the addresses were last found to be good.
} Header;

typedef struct {
    uint64_t pointer; // On the card. It is 0 for an argument that no kernel reads.
    int64_t bytes, ndim;
    intptr_t shape[];
} Place;

typedef struct {
    int64_t op, a, b;
} Instruction;

// The items of `self`, and the operations of an `Instruction`.
enum { HEADER, PROGRAM, ARGUMENTS, CELLS, RESULTS, ARRAY_TYPE, NAMES, SNAPSHOTS, IS_GOOD, FAIL };
enum { ADD, MUL, FLOORDIV, MOD, MIN, MAX, LESS, SAME, CONSTANT, VALUE, REQUIRE, PARAMETER };

static PyObject *item(PyObject *tuple, intptr_t place) { return PyTuple_GetItem(tuple, place); }
static void *data_of(PyObject *tuple, intptr_t place) { return ((Array *)item(tuple, place))->data; }
static int64_t padded(int64_t bytes) { return (bytes + GRANULE - 1) & -GRANULE; }

static PyObject *none(void) {
    Py_IncRef(&_Py_NoneStruct);
    return &_Py_NoneStruct;
}

static int64_t integer_at(const void *data, const Dtype *dtype) {
    bool is_signed = dtype->kind == 'i';
    switch (dtype->itemsize) {
    case 1: return is_signed ? *(int8_t *)data : *(uint8_t *)data;
    case 2: return is_signed ? *(int16_t *)data : *(uint16_t *)data;
    case 4: return is_signed ? *(int32_t *)data : (int64_t) * (uint32_t *)data;
    default: return *(int64_t *)data;
    }
}

// Gives an argument's bytes, which for a scalar are put in `room`; or NULL if it is unlike the recorded one.
static const void *bytes_of(PyObject *object, const Dtype *dtype, const Place *place, int64_t *room) {
    if (object->type == numpy.ndarray) {
        const Array *array = (Array *)object;
        const Dtype *own = array->dtype;
        if (own->kind != dtype->kind || own->itemsize != dtype->itemsize || own->byte_order == '>') return NULL;
        if (array->ndim != place->ndim || ~array->flags & (C_CONTIGUOUS | ALIGNED)) return NULL;
        for (int axis = 0; axis < array->ndim; axis++)
            if (array->shape[axis] != place->shape[axis]) return NULL;
        return array->data;
    }
    if (place->ndim) return NULL;
    if (object->type == &PyLong_Type && (dtype->kind == 'i' || dtype->kind == 'u')) {
        int overflow;
        *room = PyLong_AsLongLongAndOverflow(object, &overflow);
        return overflow || integer_at(room, dtype) != *room || (dtype->kind == 'u' && *room < 0) ? NULL : room;
    }
    if (object->type == &PyFloat_Type && dtype->kind == 'f' && dtype->itemsize == sizeof(double)) {
        double value = PyFloat_AsDouble(object);
        return memcpy(room, &value, sizeof value);
    }
    if (object->type != dtype->scalar_type) return NULL;
    numpy.read_scalar(object, room);
    return room;
}

// Each of `cells` is a slot, and then the attributes that its array had.
static bool cells_are_in_place(PyObject *self) {
    PyObject *cells = item(self, CELLS), *names = item(self, NAMES), *type = item(self, ARRAY_TYPE);
    for (intptr_t k = 0, count = PyTuple_Size(cells); k < count; k++) {
        PyObject *cell = item(cells, k), *array = PyList_GetItem(item(cell, 0), 0);
        if (array->type != type) return false;
        for (intptr_t name = 0; name < PyTuple_Size(names); name++) {
            PyObject *value = PyObject_GetAttr(array, item(names, name));
            bool is_same = PyObject_RichCompareBool(value, item(cell, 1 + name), EQUAL) == 1;
            Py_DecRef(value);
            if (!is_same) return false;
        }
    }
    return true;
}

// Gives the number of parameters, or -1 if the integer arguments need another plan or another graph.
static int64_t evaluate(PyObject *self, const void **given, int64_t *parameters) {
    const Array *program = (Array *)item(self, PROGRAM);
    int64_t registers[MOST_REGISTERS], count = 0;
    for (intptr_t k = 0; k < program->shape[0]; k++) {
        Instruction next = ((Instruction *)program->data)[k];
        int64_t *result = registers + k, a = next.op < CONSTANT ? registers[next.a] : next.a;
        int64_t b = next.op < CONSTANT ? registers[next.b] : 0;
        switch (next.op) {
        case ADD: if (__builtin_add_overflow(a, b, result)) return -1; break;
        case MUL: if (__builtin_mul_overflow(a, b, result)) return -1; break;
        case FLOORDIV: case MOD:
            if (!b || a == INT64_MIN) return -1;
            *result = a / b - (a % b && (a < 0) != (b < 0));
            if (next.op == MOD) *result = a - *result * b;
            break;
        case MIN: *result = a < b ? a : b; break;
        case MAX: *result = a > b ? a : b; break;
        case LESS: *result = a < b; break;
        case SAME: *result = a == b; break;
        case CONSTANT: *result = a; break;
        case VALUE: {
            const Dtype *dtype = (Dtype *)item(item(item(self, ARGUMENTS), a), 0);
            if ((*result = integer_at(given[a], dtype)) < 0 && dtype->kind == 'u') return -1;
            break;
        }
        case REQUIRE: if (!registers[a]) return -1; break;
        case PARAMETER: parameters[count++] = registers[a]; break;
        }
    }
    return count;
}

static char *stage(Header *header, int64_t bytes) {
    char *start = header->staging + *header->staged;
    *header->staged += padded(bytes);
    return start;
}

static int send(Header *header, uint64_t to, const void *from, int64_t bytes) {
    return to && bytes ? header->upload(to, memcpy(stage(header, bytes), from, bytes), bytes, header->stream) : 0;
}

static int wait_for_card(Header *header) {
    void *suspended = PyEval_SaveThread();
    int error = header->wait(header->stream);
    PyEval_RestoreThread(suspended);
    if (!error) *header->staged = 0;
    return error;
}

static PyObject *new_results(PyObject *described) {
    PyObject *results = PyList_New(PyTuple_Size(described));
    for (intptr_t k = 0; results && k < PyTuple_Size(described); k++) {
        const Place *place = data_of(item(described, k), 1);
        Dtype *dtype = (Dtype *)item(item(described, k), 0);
        Py_IncRef(&dtype->head);
        Array *array = numpy.new_array(numpy.ndarray, dtype, place->ndim, place->shape, NULL, NULL, 0, NULL);
        if (!array) return Py_DecRef(results), NULL;
        PyList_SetItem(results, k, &array->head);
    }
    return results;
}

// Fetches the results and the status words, once the graph has been launched.
static int finish(Header *header, PyObject *described, PyObject *results, int64_t *status) {
    const char *staged = header->staging + *header->staged;
    intptr_t count = PyTuple_Size(described);
    int error = 0;
    for (intptr_t k = 0; k < count && !error; k++) {
        const Place *place = data_of(item(described, k), 1);
        if (place->bytes) error = header->download(stage(header, place->bytes), place->pointer, place->bytes, header->stream);
    }
    if (header->status && !error)
        error = header->download(stage(header, 8 * STATUS_WORDS), header->status, 8 * STATUS_WORDS, header->stream);
    if (error || !(count || header->status) || (error = wait_for_card(header))) return error;
    for (intptr_t k = 0; k < count; k++) {
        const Place *place = data_of(item(described, k), 1);
        memcpy(((Array *)PyList_GetItem(results, k))->data, staged, place->bytes);
        staged += padded(place->bytes);
    }
    if (header->status) memcpy(status, staged, 8 * STATUS_WORDS);
    return 0;
}

// The caller holds the device's turn. None means that nothing has run, and Python is to make the call.
static PyObject *call(PyObject *self, PyObject *const *arguments, intptr_t count) {
    Header *header = data_of(self, HEADER);
    PyObject *described = item(self, ARGUMENTS);
    if (count != PyTuple_Size(described) || header->process != getpid()) return none();
    if (header->checked_at != *header->changes) {
        int64_t changes = *header->changes;
        PyObject *answer = PyObject_CallNoArgs(item(self, IS_GOOD));
        if (!answer) return NULL;
        bool is_good = answer != &_Py_FalseStruct && changes == *header->changes;
        Py_DecRef(answer);
        if (!is_good) return none();
        header->checked_at = changes;
    }
    // From here on no Python code runs, so no signal's handler meets half a step.
    const void *given[MOST_ARGUMENTS];
    int64_t scalars[MOST_ARGUMENTS], parameters[MOST_REGISTERS], status[STATUS_WORDS] = {0};
    for (intptr_t k = 0; k < count; k++) {
        PyObject *own = item(described, k);
        if (!(given[k] = bytes_of(arguments[k], (Dtype *)item(own, 0), data_of(own, 1), scalars + k))) return none();
    }
    int64_t parameter_count = evaluate(self, given, parameters);
    if (parameter_count < 0 || PyList_Size(item(self, SNAPSHOTS)) || !cells_are_in_place(self)) return none();
    PyObject *results = new_results(item(self, RESULTS));
    if (!results) return NULL;
    if (header->push(header->context)) return Py_DecRef(results), none();

    // This wait keeps the GIL, or another thread could replace a cell that has just been found in place.
    bool is_full = *header->staged + header->needed_bytes > header->staging_bytes;
    int declined = is_full && header->wait(header->stream), error = 0;
    if (is_full && !declined) *header->staged = 0;
    declined = declined || send(header, header->parameters, parameters, 8 * parameter_count);
    for (intptr_t k = 0; k < count && !declined; k++) {
        const Place *place = data_of(item(described, k), 1);
        declined = send(header, place->pointer, given[k], place->bytes);
    }
    declined = declined || header->launch(header->graph, header->stream);
    if (!declined) error = finish(header, item(self, RESULTS), results, status);
    void *popped;
    header->pop(&popped);
    if (!declined && !error && !status[0]) return results;
    Py_DecRef(results);
    if (declined) return none();
    return PyObject_CallFunction(item(self, FAIL), "iLLL", error, (long long)status[0], (long long)status[1],
                                 (long long)status[2]);
}

PyObject *graphc_bind_shortcut(PyObject *array_api, PyObject *self) {
    static PyMethodDef definition = {"shortcut", call, METH_FASTCALL, NULL};
    bind_numpy(array_api);
    return PyCFunction_NewEx(&definition, self, NULL);
}
