"""Reading and merging the reference data of securities."""

from morrow.components.market.securities import Security, merge_securities
from morrow.components.sources.readers.reference_tables import read_securities


def test_securities_file_gives_name_industry_and_listing_date(tmp_path):
    path = tmp_path / "securities.csv"
    path.write_text("ts_code,name,industry,list_date\n000001.SZ,平安银行,银行,19910403\n", "gb18030")
    assert read_securities(path) == {"000001.SZ": Security("平安银行", "银行", "1991-04-03")}


def test_control_characters_are_removed_from_names(tmp_path):
    path = tmp_path / "securities.csv"
    path.write_text('code,name,industry,list_date\n000001,"Ping\nAn\x1b",Banks,NaN\n')
    assert merge_securities(read_securities(path)) == {"000001.SZ": Security("Ping An", "Banks")}
