"""Tests the hooks on sample.json, without building the module."""

import unittest
from pathlib import Path

from poller_sdk import Page

import module


class Sample(unittest.TestCase):
    def test_it_has_two_items_and_a_next_page(self):
        page = Page(Path(__file__).with_name("sample.json").read_bytes())
        items = module.split(page)
        self.assertEqual([module.key(item) for item in items], ["a", "b"])
        self.assertEqual(module.watermark(items[1]), "2026-01-03T08:00:00Z")
        self.assertEqual(module.next_url(page), "/items?page=2")
