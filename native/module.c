/* `aioloader.codecs._native`: jobs in, pixels out. codecs/native.py says what a job holds. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "native.h"

typedef struct {
    Py_buffer source, destination;
    bool is_jpeg, is_part, only_decodes, done;
    JpegCrop crop;
    Image image;
    Box box;
    Filter filter;
    Target target;
} Job;

static bool refuse(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return false;
}

static bool is_image(const Py_buffer *view) {
    return view->ndim == 3 && view->shape[0] <= MAX_SIDE && view->shape[1] <= MAX_SIDE &&
           (view->shape[2] == 1 || view->shape[2] == 3);
}

static bool parse_source(Job *job, PyObject *source, PyObject *crop) {
    Py_buffer *view = &job->source;
    JpegCrop *to = &job->crop;
    if ((job->is_part = source == Py_None))
        return PyArg_Parse(crop, "(iiii)", &to->top, &to->bottom, &to->left, &to->right);
    if ((job->is_jpeg = crop != Py_None)) {
        int to_the_end = 0;
        if (!PyArg_Parse(crop, "(iiiiiiip)", &to->stored_height, &to->stored_width, &to->factor,
                         &to->top, &to->bottom, &to->left, &to->right, &to_the_end))
            return false;
        to->to_the_end = to_the_end;
        return PyObject_GetBuffer(source, view, PyBUF_SIMPLE) == 0;
    }
    if (PyObject_GetBuffer(source, view, PyBUF_RECORDS_RO)) return false;
    if (!is_image(view) || strcmp(view->format, "B") ||
        (view->shape[1] > 1 && view->strides[1] != view->shape[2]) ||
        (view->shape[2] > 1 && view->strides[2] != 1))
        return refuse("the source must be uint8 HWC of 1 or 3 channels, packed within each row");
    job->image = (Image){view->buf, view->strides[0], (int)view->shape[0], (int)view->shape[1],
                         (int)view->shape[2]};
    return true;
}

static bool parse_target(Job *job, PyObject *destination, PyObject *affine) {
    Py_buffer *view = &job->destination;
    if ((job->only_decodes = job->is_jpeg && PyLong_Check(destination)))
        return PyArg_Parse(destination, "i", &job->target.channels);
    if (PyObject_GetBuffer(destination, view, PyBUF_RECORDS)) return false;
    const char *format = view->format;
    if (!is_image(view) || !format[0] || format[1] || !strchr("Bef", format[0]))
        return refuse("the target must be HWC of 1 or 3 channels, and uint8, float16 or float32");
    Target *to = &job->target;
    *to = (Target){view->buf, view->strides[0], view->strides[1], view->strides[2],
                   (int)view->shape[0], (int)view->shape[1], (int)view->shape[2],
                   (ValueType)view->itemsize, {1, 1, 1}, {0, 0, 0}};
    return affine == Py_None || PyArg_Parse(affine, "(ffffff)", to->scale, to->scale + 1,
                                            to->scale + 2, to->offset, to->offset + 1, to->offset + 2);
}

static bool parse_job(Job *job, PyObject *given) {
    PyObject *source, *crop, *destination, *affine;
    Box *box = &job->box;
    int filter;
    if (!PyTuple_Check(given)) return refuse("a job is a tuple");
    if (!PyArg_ParseTuple(given, "OO(dddd)iOO", &source, &crop, &box->top, &box->left, &box->height,
                          &box->width, &filter, &destination, &affine))
        return false;
    if (filter < 0 || filter >= FILTER_COUNT) return refuse("there is no such filter");
    job->filter = (Filter)filter;
    return parse_source(job, source, crop) && parse_target(job, destination, affine);
}

/* Points the job's image at its crop of `whole`, if that lies within it. */
static bool take_part(Job *job, const Image *whole) {
    const JpegCrop *crop = &job->crop;
    if (crop->top < 0 || crop->top >= crop->bottom || crop->bottom > whole->height ||
        crop->left < 0 || crop->left >= crop->right || crop->right > whole->width)
        return false;
    job->image = *whole;
    job->image.data += crop->top * whole->row_stride + crop->left * whole->channels;
    job->image.height = crop->bottom - crop->top, job->image.width = crop->right - crop->left;
    return true;
}

static void run_jobs(Job *jobs, Py_ssize_t count, bool avx2) {
    Scratch scratch = {0};
    Image decoded = {0}; /* the last JPEG, which is empty if it failed */
    for (Job *job = jobs; job < jobs + count; job++) {
        bool has_pixels = !job->is_part || take_part(job, &decoded);
        if (job->is_jpeg) {
            has_pixels = decode_jpeg_crop(job->source.buf, (size_t)job->source.len, &job->crop,
                                          job->target.channels == 1, &scratch, &job->image);
            decoded = has_pixels ? job->image : (Image){0};
        }
        job->done = has_pixels && (job->only_decodes ||
                                   resample(&job->image, job->box, job->filter, &job->target, avx2));
    }
    free(scratch.data);
}

static bool has_avx2;

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given, *outcomes = NULL;
    int avx2 = 1;
    if (!PyArg_ParseTuple(arguments, "O!|p", &PyTuple_Type, &given, &avx2)) return NULL;
    Py_ssize_t count = PyTuple_Size(given), parsed = 0;
    Job *jobs = PyMem_Calloc((size_t)count + 1, sizeof(Job));
    if (!jobs) return PyErr_NoMemory();
    while (parsed < count && parse_job(jobs + parsed, PyTuple_GetItem(given, parsed))) parsed++;
    if (parsed == count) {
        Py_BEGIN_ALLOW_THREADS
        run_jobs(jobs, count, avx2 && has_avx2);
        Py_END_ALLOW_THREADS
        outcomes = PyList_New(count);
    }
    for (Py_ssize_t place = 0; place < count; place++) {
        PyBuffer_Release(&jobs[place].source);
        PyBuffer_Release(&jobs[place].destination);
        if (outcomes) PyList_SetItem(outcomes, place, PyBool_FromLong(jobs[place].done));
    }
    PyMem_Free(jobs);
    return outcomes;
}

static PyObject *adjust(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer in, out;
    PyObject *given;
    int avx2 = 1;
    if (!PyArg_ParseTuple(arguments, "y*w*O!|p", &in, &out, &PyTuple_Type, &given, &avx2))
        return NULL;
    Adjustment adjustments[MOST_ADJUSTMENTS];
    const Py_ssize_t count = PyTuple_Size(given);
    bool fits = (in.len == out.len && in.len % 3 == 0 && count <= MOST_ADJUSTMENTS) ||
                refuse("it takes RGB pixels, room for as many, and up to four adjustments");
    for (Py_ssize_t place = 0; fits && place < count; place++) {
        int kind = 0;
        fits = PyArg_Parse(PyTuple_GetItem(given, place), "(id)", &kind, &adjustments[place].amount) &&
               ((kind >= 0 && kind < ADJUSTMENT_COUNT) || refuse("there is no such adjustment"));
        adjustments[place].kind = (AdjustmentKind)kind;
    }
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        adjust_colours(out.buf, in.buf, (size_t)in.len / 3, adjustments, (int)count, avx2 && has_avx2);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&in), PyBuffer_Release(&out);
    return fits ? Py_NewRef(Py_None) : NULL;
}

/* Weights that `blur` can't read get a reach that it refuses. */
static Taps taps_of(const Py_buffer *view) {
    const bool fits = view->len <= MAX_SIDE && (uintptr_t)view->buf % sizeof(float) == 0;
    return fits ? (Taps){view->buf, (int)((size_t)view->len / sizeof(float)) - 1} : (Taps){NULL, -1};
}

static PyObject *blur_image(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *source;
    Py_buffer out, across, down;
    int avx2 = 1;
    if (!PyArg_ParseTuple(arguments, "Ow*y*y*|p", &source, &out, &across, &down, &avx2)) return NULL;
    Job job = {0};
    const bool fits = parse_source(&job, source, Py_None) &&
                      (out.len == job.source.len || refuse("the target must have the source's size"));
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        job.done = blur(out.buf, &job.image, taps_of(&across), taps_of(&down), avx2 && has_avx2);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&job.source), PyBuffer_Release(&out);
    PyBuffer_Release(&across), PyBuffer_Release(&down);
    return fits ? PyBool_FromLong(job.done) : NULL;
}

static PyObject *jpeg_header(PyObject *Py_UNUSED(module), PyObject *file) {
    char *data;
    Py_ssize_t size;
    JpegHeader found;
    if (PyBytes_AsStringAndSize(file, &data, &size)) return NULL;
    /* From 3.12's headers, Py_RETURN_NONE takes no reference, though the wheel runs on 3.11 too. */
    if (!read_jpeg_header((const uint8_t *)data, (size_t)size, &found)) return Py_NewRef(Py_None);
    return Py_BuildValue("iiiinNni", found.height, found.width, found.channels, found.orientation,
                         (Py_ssize_t)found.height_offset, PyBool_FromLong(found.single_scan),
                         (Py_ssize_t)found.scan_offset, found.restart_interval);
}

/* A larger file is read alone, so that a loader which stops need not wait for many such. */
enum { LARGEST_FILE = 8 << 20 };

typedef struct {
    char *path, *into;
    int64_t size;
    PyObject *data;
} File;

/* Memory for a `bytes` needs the GIL, so the sizes are asked first and the files read second. */
static PyObject *read_files(PyObject *Py_UNUSED(module), PyObject *paths) {
    Py_ssize_t count = PyTuple_Size(paths), parsed = 0;
    if (count < 0) return NULL;
    File *files = PyMem_Calloc((size_t)count + 1, sizeof(File));
    if (!files) return PyErr_NoMemory();
    File *end = files + count;
    while (parsed < count &&
           !PyBytes_AsStringAndSize(PyTuple_GetItem(paths, parsed), &files[parsed].path, NULL))
        parsed++;
    PyObject *contents = parsed == count ? PyList_New(count) : NULL;
    if (contents) {
        Py_BEGIN_ALLOW_THREADS
        for (File *file = files; file < end; file++) file->size = regular_file_size(file->path);
        Py_END_ALLOW_THREADS
        for (File *file = files; file < end; file++) {
            if (file->size <= 0 || file->size > LARGEST_FILE) continue;
            if ((file->data = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)file->size)))
                file->into = PyBytes_AsString(file->data);
            else
                PyErr_Clear();
        }
        Py_BEGIN_ALLOW_THREADS
        for (File *file = files; file < end; file++)
            if (file->into && !read_whole_file(file->path, file->into, (size_t)file->size))
                file->into = NULL;
        Py_END_ALLOW_THREADS
        for (File *file = files; file < end; file++) {
            PyList_SetItem(contents, file - files, Py_NewRef(file->into ? file->data : Py_None));
            Py_XDECREF(file->data);
        }
    }
    PyMem_Free(files);
    return contents;
}

static int start(PyObject *module) {
#if HAS_AVX2_CODE
    has_avx2 = avx2_is_usable();
#endif
    return PyModule_AddObjectRef(module, "HAS_AVX2", has_avx2 ? Py_True : Py_False);
}

static PyMethodDef methods[] = {
    {"run", run, METH_VARARGS, "Do a tuple of jobs without the GIL, and say which succeeded."},
    {"adjust", adjust, METH_VARARGS, "Write RGB pixels to a target, with their colours adjusted."},
    {"blur", blur_image, METH_VARARGS, "Write a blurred image to a target, and say if it could."},
    {"jpeg_header", jpeg_header, METH_O, "An ordinary JPEG's header as a tuple, or None."},
    {"read_files", read_files, METH_O, "For a tuple of paths as bytes, each file's bytes or None."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)start}, {0, NULL}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods, .m_slots = slots,
};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
