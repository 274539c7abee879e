"""A user's dataset."""


class Calling:
    def __init__(self, function, size=23):
        self.function, self.size = function, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)
