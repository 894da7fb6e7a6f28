"""Tasks, labels and the files that they come from."""

from carp.data.assemble import Inputs, load_task
from carp.data.labels import Label, Labels, Value, fold
from carp.data.task import Question, Row, Task, sample

__all__ = ["Inputs", "Label", "Labels", "Question", "Row", "Task", "Value", "fold", "load_task", "sample"]
