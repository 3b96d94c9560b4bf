<PAMDataset>
  <PAMRasterBand band="1">
    <CategoryNames>
      <Category />
      <Category>other</Category>
      <Category>clean ice</Category>
      <Category>debris</Category>
      <Category>lake</Category>
    </CategoryNames>
    <GDALRasterAttributeTable tableType="thematic">
      <FieldDefn index="0">
        <Name>Value</Name>
        <Type>0</Type>
        <Usage>5</Usage>
      </FieldDefn>
      <FieldDefn index="1">
        <Name>Class</Name>
        <Type>2</Type>
        <Usage>2</Usage>
      </FieldDefn>
      <FieldDefn index="2">
        <Name>Red</Name>
        <Type>0</Type>
        <Usage>6</Usage>
      </FieldDefn>
      <FieldDefn index="3">
        <Name>Green</Name>
        <Type>0</Type>
        <Usage>7</Usage>
      </FieldDefn>
      <FieldDefn index="4">
        <Name>Blue</Name>
        <Type>0</Type>
        <Usage>8</Usage>
      </FieldDefn>
      <Row index="0">
        <F>1</F>
        <F>other</F>
        <F>217</F>
        <F>210</F>
        <F>197</F>
      </Row>
      <Row index="1">
        <F>2</F>
        <F>clean ice</F>
        <F>143</F>
        <F>211</F>
        <F>240</F>
      </Row>
      <Row index="2">
        <F>3</F>
        <F>debris</F>
        <F>156</F>
        <F>102</F>
        <F>68</F>
      </Row>
      <Row index="3">
        <F>4</F>
        <F>lake</F>
        <F>31</F>
        <F>99</F>
        <F>181</F>
      </Row>
    </GDALRasterAttributeTable>
  </PAMRasterBand>
</PAMDataset>