"""Labels faces and heads in the data sets that have no boxes, by the agreement of several detectors."""
