"""The results of Li, Liu, Ji, Li and Shi (2017), Frontiers in Neuroscience 11:309."""

RECORDINGS, CLASSES, SENSOR, FOLDS = 10_000, 10, (128, 128), 10

# Each is a mean and a standard deviation. The paper prints 11,852 OFF events, which is missing a
# digit: its text has more OFF than ON events, and the deviation alone is twice that.
TABLE_3 = {
    "on_events": (86_551, 29_182),
    "off_events": (118_500, 23_815),
    "x_mean": (67.24, 11.46),
    "y_mean": (63.84, 6.08),
    "x_range": (126.99, 0.02),
    "y_range": (127, 0),
}

# Accuracies in per cent, under our names for the models.
TABLE_4 = {
    "knn NoE": (13.34, 0.75),
    "knn NoONE": (12.12, 1.03),
    "knn NoOFFE": (13.26, 0.99),
    "knn RoPN": (11.71, 1.02),
    "knn MNoXA": (15.01, 1.34),
    "knn MNoYA": (10.61, 0.64),
    "knn SDoXA": (14.15, 1.03),
    "knn SDoYA": (12.70, 0.82),
    "knn": (16.80, 1.10),
    "sfnn": (22.10, 0.87),
    "boe-svm": (24.21, 1.23),
    "boe-forest": (29.67, 1.34),
}
FOREST_TREES = 5000

# By number of loops: the accuracy of boe-svm, its deviation, and the seconds for one split.
TABLE_5 = {
    1: (16.71, 3.87, 201.58),
    2: (18.64, 3.83, 424.09),
    3: (19.76, 3.15, 642.43),
    4: (20.80, 4.13, 865.87),
    5: (21.76, 3.22, 1052.9),
    6: (22.70, 3.32, 1545.2),
}
TABLE_5_PER_CLASS = 100
