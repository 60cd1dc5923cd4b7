// The little that the driver needs of CPython's stable ABI and of NumPy 2's, so that it builds without
// their headers and one library serves every version of Python whose objects start alike.

#include <stdint.h>

#ifndef OBJECT_BYTES
#define OBJECT_BYTES 16 // A free-threaded build's objects start with more.
#endif

typedef struct PyObject {
    char bookkeeping[OBJECT_BYTES - sizeof(void *)];
    struct PyObject *type;
} PyObject;

typedef struct {
    const char *name;
    PyObject *(*function)(PyObject *self, PyObject *const *arguments, intptr_t count);
    int flags;
    const char *doc;
} PyMethodDef;

enum { METH_FASTCALL = 0x80 };

extern PyObject _Py_NoneStruct, PyLong_Type, PyFloat_Type, *PyExc_MemoryError;
void Py_IncRef(PyObject *);
void Py_DecRef(PyObject *); // Accepts NULL.
PyObject *PyCFunction_NewEx(PyMethodDef *, PyObject *self, PyObject *module);
void *PyCapsule_GetPointer(PyObject *, const char *name);
int PyErr_CheckSignals(void);
PyObject *PyErr_Format(PyObject *type, const char *format, ...);
PyObject *PyErr_NoMemory(void);
void PyErr_SetObject(PyObject *type, PyObject *value);
void PyEval_RestoreThread(void *);
void *PyEval_SaveThread(void);
double PyFloat_AsDouble(PyObject *);
PyObject *PyList_GetItem(PyObject *, intptr_t);
PyObject *PyList_New(intptr_t);
int PyList_SetItem(PyObject *, intptr_t, PyObject *stolen);
intptr_t PyList_Size(PyObject *);
long long PyLong_AsLongLongAndOverflow(PyObject *, int *overflow);
PyObject *PyObject_CallFunction(PyObject *, const char *format, ...);
PyObject *PyObject_CallNoArgs(PyObject *);
PyObject *PyTuple_GetItem(PyObject *, intptr_t);

typedef struct {
    PyObject head;
    PyObject *scalar_type;
    char kind, letter, byte_order, unused;
    int number;
    uint64_t flags;
    intptr_t itemsize;
} Dtype;

typedef struct {
    PyObject head;
    char *data;
    int ndim;
    intptr_t *shape, *strides;
    PyObject *base;
    Dtype *dtype;
    int flags;
} Array;

enum { C_CONTIGUOUS = 0x1, ALIGNED = 0x100, WRITEABLE = 0x400 };

static struct {
    PyObject *ndarray;
    void (*read_scalar)(PyObject *scalar, void *value);
    Array *(*copy)(Array *, int order);
    Array *(*new_array)(PyObject *type, Dtype *stolen, int ndim, const intptr_t *shape,
                        const intptr_t *strides, void *data, int flags, PyObject *owner);
} numpy;

static void bind_numpy(PyObject *array_api) {
    void **table = PyCapsule_GetPointer(array_api, 0);
    numpy.ndarray = table[2];      // PyArray_Type
    numpy.read_scalar = table[62]; // PyArray_ScalarAsCtype
    numpy.copy = table[85];        // PyArray_NewCopy
    numpy.new_array = table[94];   // PyArray_NewFromDescr
}
