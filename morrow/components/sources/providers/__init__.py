"""Clients of the Tushare and Baostock APIs, behind the `DataProvider` interface."""
