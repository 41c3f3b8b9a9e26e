"""The classes that users fit, following scikit-learn's conventions."""
