import unittest

from calc import add


class AddTest(unittest.TestCase):
    def test_two_and_two(self):
        self.assertEqual(add(2, 2), 4)

    def test_two_and_three(self):
        self.assertEqual(add(2, 3), 5)
